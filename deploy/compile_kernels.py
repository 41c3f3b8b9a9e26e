"""The same as `dtree compile`."""

from dtree.cli.compile import command

if __name__ == "__main__":
    command()

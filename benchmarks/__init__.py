"""dtree and its peers, side by side. Run a module with `python -m benchmarks.<name>`."""

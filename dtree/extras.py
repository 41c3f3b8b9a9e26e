"""Libraries that only some methods need."""

from importlib import import_module


def require_extra(module: str, extra: str, package: str | None = None) -> None:
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        name = package or module
        raise ImportError(
            f"This needs {name}: run `pip install {name}`, or install dtree's `{extra}` extra."
        ) from error

"""Libraries that only some methods need."""

from importlib import import_module


def require_extra(module: str, extra: str) -> None:
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module}: run `pip install {module}`, or install dtree's `{extra}` extra."
        ) from error

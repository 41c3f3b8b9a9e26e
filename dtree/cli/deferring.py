"""Puts off importing a module that a library asks for at once, but seldom uses."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__file__":  # `inspect` asks this of every module.
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def defer(name: str) -> None:
    """Its package must import it when asked for that attribute, as SciPy does.

    On Python 3.11, an `import` statement is enough to make `importlib`'s lazy modules load.
    """
    sys.modules.setdefault(name, _Deferred(name))

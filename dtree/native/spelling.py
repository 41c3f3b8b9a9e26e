"""A routine and the types of its arguments as a line of text, and back."""

import pkgutil
import sys
from typing import Any

import numba
import numpy as np
from numba.core import types


def spell(name: str, arguments: tuple[Any, ...]) -> str:
    return " ".join([name, *map(_spell_type, arguments)])


def parse(line: str) -> tuple[str, tuple[Any, ...]]:
    """Also imports the modules that it names."""
    name, *words = line.split()
    pkgutil.resolve_name(name.partition(":")[0])
    return name, tuple(map(_parse_type, words))


def _spell_type(kind: Any) -> str:
    if isinstance(kind, types.BaseTuple):
        return ",".join(map(_spell_type, kind.types))  # type: ignore[attr-defined]
    if isinstance(kind, types.Array):
        return f"{_spell_type(kind.dtype)}/{kind.ndim}{kind.layout}{'r' * (not kind.mutable)}"
    if isinstance(kind, types.Record):
        named = (
            f"{module}:{name}"
            for module in sorted(own for own in list(sys.modules) if own.startswith("dtree."))
            for name, value in list(vars(sys.modules[module]).items())
            if isinstance(value, np.dtype) and value.names and numba.from_dtype(value) == kind
        )
        return min(named, key=len, default="?")
    owner = getattr(kind, "owner", None)
    return f"{owner.__module__}:{owner.__qualname__}" if owner else str(kind)


def _parse_type(word: str) -> Any:
    if "," in word:
        return types.BaseTuple.from_types(list(map(_parse_type, word.split(","))))
    element, _, shape = word.partition("/")
    if shape:
        layout: Any = shape[1]
        return types.Array(_parse_type(element), int(shape[0]), layout, readonly="r" in shape)
    if ":" not in word:
        return types.none if word == "none" else numba.from_dtype(np.dtype(word))
    found = pkgutil.resolve_name(word)
    return numba.from_dtype(found) if isinstance(found, np.dtype) else found._numba_type_

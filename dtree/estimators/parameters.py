"""Declares a parameter once: its default, its rule and its text."""

import inspect
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np


@dataclass(frozen=True)
class Rule:
    """The values that a parameter accepts. Join alternatives with `|`."""

    accepts: Callable[[Any], bool]
    text: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(lambda v: self.accepts(v) or other.accepts(v), f"{self.text} or {other.text}")

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.text}, not {value!r}.")


def one_of(*choices: Any) -> Rule:
    def accepts(value: Any) -> bool:
        return any(isinstance(value, type(choice)) and value == choice for choice in choices)

    return Rule(accepts, " or ".join(map(repr, choices)))


def integer(least: int, most: float = math.inf) -> Rule:
    return Rule(
        lambda v: isinstance(v, Integral) and not isinstance(v, bool) and least <= int(v) <= most,
        f"an integer of at least {least}"
        if most == math.inf
        else f"an integer from {least} to {most}",
    )


def number(least: float, most: float = math.inf) -> Rule:
    return Rule(
        lambda v: (
            isinstance(v, Real)
            and not isinstance(v, bool)
            and least <= float(v) <= most
            and math.isfinite(v)
        ),
        f"a number of at least {least}" if most == math.inf else f"a number from {least} to {most}",
    )


def instance(kind: Any, text: str) -> Rule:
    return Rule(lambda value: isinstance(value, kind), text)


NONE = one_of(None)
BOOLEAN = instance(bool | np.bool_, "True or False")
FRACTION = Rule(lambda v: isinstance(v, float | np.floating) and 0 < float(v) <= 1, "a fraction")
LIST = Rule(lambda v: hasattr(v, "__len__") and not isinstance(v, str | dict), "a list")
ANYTHING = Rule(lambda value: True, "any value")
BY_CLASS = instance(dict, "a dict by label") | LIST
COLUMN = instance(str, "a column's name")
HELD_OUT = Rule(lambda v: FRACTION.accepts(v) and v < 1, "a fraction") | COLUMN | NONE


def features_to_draw(max_features: Any, n_features: int) -> int:
    """The number that a `max_features` stands for."""
    named = {"sqrt": math.isqrt(n_features), "log2": int(math.log2(n_features)), None: n_features}
    given = named.get(max_features, max_features)
    return max(int(given * n_features if FRACTION.accepts(given) else given), 1)


@dataclass(frozen=True)
class Parameter:
    default: Any
    rule: Rule
    doc: str


def param(default: Any, rule: Rule, doc: str) -> Any:
    return Parameter(default, rule, doc)


class Configurable:
    """Derives a keyword-only `__init__`, and the docstring's parameters, from `param` attributes.

    A subclass changes only the default by assigning a plain value, and removes a parameter from
    the signature, fixing its value, by listing it in `_fixed`.
    """

    _parameters: ClassVar[dict[str, Parameter]] = {}
    _declared: ClassVar[dict[str, Any]] = {}
    _fixed: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        cls._declared = dict(vars(cls))
        found: dict[str, Parameter] = {}
        for ancestor in reversed(cls.__mro__):
            for name, value in vars(ancestor).get("_declared", {}).items():
                if isinstance(value, Parameter):
                    found[name] = value
                elif name in found:
                    found[name] = replace(found[name], default=value)
        for name, value in vars(cls).copy().items():
            if isinstance(value, Parameter):
                setattr(cls, name, value.default)
        order = [name for own in cls.__mro__ for name in vars(own).get("_declared", ())]
        cls._parameters = {n: found[n] for n in order if n in found and n not in cls._fixed}
        cls.__init__ = _make_init(cls)  # type: ignore[method-assign]
        if cls.__doc__ and "{parameters}" in cls.__doc__:
            cls.__doc__ = inspect.cleandoc(cls.__doc__).replace("{parameters}", _describe(cls))
        super().__init_subclass__(**kwargs)

    def __init__(self, **given: Any) -> None:
        """Replaced in each subclass."""

    def _check_parameters(self) -> None:
        for name, parameter in self._parameters.items():
            parameter.rule.check(name, getattr(self, name))


def _make_init(cls: type[Configurable]) -> Any:
    def __init__(self: Any, **given: Any) -> None:
        for name in given.keys() - cls._parameters.keys():
            raise TypeError(f"{cls.__name__}() got an unexpected keyword argument {name!r}")
        for name, parameter in cls._parameters.items():
            setattr(self, name, given.get(name, parameter.default))

    slot = inspect.Parameter
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [slot("self", slot.POSITIONAL_OR_KEYWORD)]
        + [slot(name, slot.KEYWORD_ONLY, default=p.default) for name, p in cls._parameters.items()]
    )
    return __init__


def _describe(cls: type[Configurable]) -> str:
    entries = [
        f"{name} : {p.rule.text}, default={p.default!r}\n"
        + textwrap.fill(p.doc, 88, initial_indent="    ", subsequent_indent="    ")
        for name, p in cls._parameters.items()
    ]
    return "\n".join(["Parameters", "----------", *entries])

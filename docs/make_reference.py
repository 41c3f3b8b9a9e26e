"""Writes reference.md from the estimators' own declarations: `python docs/make_reference.py`."""

import inspect
from pathlib import Path
from typing import Any

import dtree

PAGE = Path(__file__).with_name("reference.md")


def _first_line(thing: Any) -> str:
    return " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split())


def _call(name: str, function: Any) -> str:
    if isinstance(function, property):
        return f"`{name}`"
    arguments = [
        p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()
    ]
    return f"`{name}{inspect.Signature([p for p in arguments if p.name != 'self'])}`"


def _holders(names: list[str], models: list[str]) -> str:
    if len(names) == len(models):
        return "all"
    for task in ("Classifier", "Regressor"):
        if names == [model for model in models if model.endswith(task)]:
            return f"{task.lower()}s"
    families = [name.removesuffix("Classifier").removesuffix("Regressor") for name in names]
    pairs = zip(families, names, strict=True)
    return ", ".join(
        dict.fromkeys(own if families.count(own) == 2 else name for own, name in pairs)
    )


def _table(header: str, rows: list[tuple[str, ...]]) -> str:
    lines = [f"| {header} |", "|" + " --- |" * (header.count("|") + 1)]
    return "\n".join(
        lines + [f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in rows]
    )


def render() -> str:
    public = {name: getattr(dtree, name) for name in dtree.__all__}
    models = [name for name, thing in public.items() if isinstance(thing, type)]
    parameters: dict[tuple[str, ...], list[str]] = {}
    methods: dict[tuple[str, ...], list[str]] = {}
    for model in models:
        for name, own in public[model]._parameters.items():
            key = f"`{name}`", f"`{own.default!r}`", own.rule.text, own.doc
            parameters.setdefault(key, []).append(model)
        for name in dir(public[model]):
            member = inspect.getattr_static(public[model], name)
            home = getattr(getattr(member, "fget", member), "__module__", None) or ""
            if (
                not name.startswith("_")
                and home.startswith("dtree.")
                and name not in public[model]._parameters
            ):
                methods.setdefault((_call(name, member), _first_line(member)), []).append(model)

    def listed(found: dict[tuple[str, ...], list[str]]) -> list[tuple[str, ...]]:
        return [(*key, _holders(found[key], models)) for key in sorted(found)]

    names = [
        (f"`{n}`" if n in models else _call(n, thing), _first_line(thing))
        for n, thing in public.items()
    ]
    return "\n\n".join(
        [
            "# Reference",
            "Made from the code by `python docs/make_reference.py`. `help()` gives more on each.",
            "## Names in `dtree`",
            _table("name | what it is", names),
            "## Parameters",
            _table("name | default | values | meaning | models", listed(parameters)),
            "## Methods",
            _table("method | gives | models", listed(methods)) + "\n",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")

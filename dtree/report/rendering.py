"""Fills the templates. Every value is escaped, so names and levels stay text."""

from typing import Any

import jinja2

from dtree.report.conditions import quoted
from dtree.report.pictures import drawing
from dtree.report.text import number_text, share_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dtree.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(
    px=lambda length: f"{length:.1f}".removesuffix(".0"),
    count=lambda n: f"{n:,}",
    number=number_text,
    share=share_text,
    quoted=quoted,
)
_TEMPLATES.globals.update(line_colour=drawing.LINE)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def tree_svg(picture: drawing.Drawing) -> str:
    return render("tree.svg", drawing=picture, linked=False)

"""A drawing in matplotlib."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.collections import LineCollection
from matplotlib.patches import FancyBboxPatch
from matplotlib.text import Text

from dtree.report.pictures.drawing import LINE, Drawing

_UNITS_PER_INCH = 96
_MOST_INCHES = 150
_FONT_SCALE = 0.92  # Matplotlib's default font is wider than a browser's.


class _ScaledText(Text):
    """Text whose size is in data units, so that it keeps to its box on any axes and at any zoom."""

    def __init__(self, x: float, y: float, text: str, height: float, **style: Any) -> None:
        super().__init__(x, y, text, parse_math=False, usetex=False, clip_on=True, **style)
        self._height = height

    def draw(self, renderer: Any) -> None:
        (left, _), (right, _) = self.get_transform().transform([(0, 0), (self._height, 0)])
        self.set_fontsize(max(_FONT_SCALE * (right - left) / renderer.points_to_pixels(1), 1))
        super().draw(renderer)


def plot(drawing: Drawing, axes: Any = None) -> Any:
    if axes is None:
        scale = max(_UNITS_PER_INCH, max(drawing.width, drawing.height) / _MOST_INCHES)
        size = drawing.width / scale, drawing.height / scale
        axes = plt.figure(figsize=size).add_axes((0, 0, 1, 1))
    axes.set(xlim=(0, drawing.width), ylim=(drawing.height, 0), aspect="equal")
    axes.set_axis_off()
    for group in drawing.groups:
        if group.lines:
            lines = LineCollection(group.lines, colors=LINE, linewidths=0.8, zorder=0)
            axes.add_collection(lines, autolim=False)
        for box in group.boxes:
            shape = f"round,pad=0,rounding_size={box.radius}"
            colours: dict[str, Any] = {"facecolor": box.fill, "edgecolor": box.stroke}
            patch = FancyBboxPatch((box.x, box.y), box.width, box.height, shape, lw=0.7, **colours)
            axes.add_artist(patch)
        for words in group.words:
            text = _ScaledText(
                words.x, words.y, words.text, words.size,
                color=words.colour, weight="bold" if words.bold else "normal",
                ha="center" if words.anchor == "middle" else "left",
            )  # fmt: skip
            axes.add_artist(text)
    return axes

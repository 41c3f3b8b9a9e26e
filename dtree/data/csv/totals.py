"""Recognises the row of totals that a spreadsheet often has below its data."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dtree.data.csv.census import Census
from dtree.data.csv.spellings import NUMBERS
from dtree.data.csv.text import Text

_LABEL = re.compile(r"(?i)\b((sub)?total\w{0,2}|sum|summe|somme|suma|soma|\w*gesamt\w*|all)\b")
# A spreadsheet adds its values up before it rounds them.
_TOLERANCE = 1e-4
# With fewer, an unlabelled row is a sum by chance too often, as in 1, 2, 3.
_FEWEST_ROWS = 8


@dataclass
class Ending:
    """The last of some consecutive rows of a file, and what the numbers above it come to.

    The arrays are (columns, readings of a number), with NaN for a column of other things.
    """

    n_rows: int
    cells: dict[str, str | None]
    last: np.ndarray  # 0 where the cell is missing.
    sums: np.ndarray
    largest: np.ndarray  # In magnitude.

    @classmethod
    def of(cls, columns: dict[str, Text], found: dict[str, Census]) -> "Ending":
        figures = np.full((len(columns), len(NUMBERS), 3), np.nan)
        for row, (name, text) in zip(figures, columns.items(), strict=True):
            for i, reading in enumerate(NUMBERS):
                if spelling := found[name].narrowest(reading):
                    row[i:] = _figures(text.values(spelling))
                    if not found[name].unclear:  # Then it means the same in the other reading.
                        break
        last = {name: text.written[-1].as_py() for name, text in columns.items()}
        cells = {name: None if cell is None else str(cell) for name, cell in last.items()}
        n_rows = len(next(iter(columns.values())).written)
        return cls(n_rows, cells, *figures.transpose(2, 0, 1))

    @np.errstate(all="ignore")
    def __add__(self, later: "Ending") -> "Ending":
        sums = self.sums + self.last + later.sums
        largest = np.maximum.reduce([self.largest, np.abs(self.last), later.largest])
        return Ending(self.n_rows + later.n_rows, later.cells, later.last, sums, largest)

    @np.errstate(all="ignore")
    def refuse_total(self, origin: str, targets: tuple[str, ...]) -> None:
        """The rows must be a whole file's. A row with no target is left out in any case.

        A label alone shows nothing, since "Total" can be a level. One of the numbers must be the
        sum of its column and lie outside its range; without a label, most must be sums.
        """
        if any(self.cells.get(name, "") is None for name in targets):
            return
        labelled = any(cell and _LABEL.search(cell) for cell in self.cells.values())
        size = np.abs(self.last)
        is_sum = np.abs(self.sums - self.last) < _TOLERANCE * size
        is_sum |= np.abs(self.sums / 2 - self.last) < _TOLERANCE * size  # Below subtotals.
        telling = (is_sum & (size > self.largest)).any(axis=1)
        n_sums, n_numbers = is_sum.any(axis=1).sum(), (size > 0).any(axis=1).sum()
        mostly = 2 * n_sums > n_numbers and (n_sums > 1 or None in self.cells.values())
        if telling.any() and (labelled or (mostly and self.n_rows >= _FEWEST_ROWS)):
            name = list(self.cells)[telling.argmax()]
            raise ValueError(
                f"The last row of {origin} is a total: its {name!r}, {self.cells[name]!r:.60}, is "
                "the sum of the rows above. Delete that row or, if it is data, move it up."
            )


@np.errstate(all="ignore")
def _figures(values: pa.Array) -> tuple[Any, ...]:
    """The last number, and the sum and the largest magnitude of the others."""
    last, above = values[-1].as_py() or 0, values[:-1]
    numbers = (above.drop_null() if above.null_count else above).to_numpy()
    return last, numbers.sum(dtype=float), np.abs(numbers).max(initial=0)

"""What every kind of input offers: column names, and pieces that tasks can read."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from dtree.data.columns import Column, to_column
from dtree.tree.features import Feature

Chunk = dict[str, Column]


class Piece(ABC):
    """Consecutive rows that one task reads."""

    origin: str  # For messages.
    n_rows: int | None = None  # If known before reading.

    @abstractmethod
    def batches(self, names: Sequence[str], max_rows: int) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield runs of at most `max_rows` rows: their origin, and arrays by name."""

    def chunks(
        self, names: Sequence[str], categories: Collection[str], max_rows: int
    ) -> Iterator[Chunk]:
        for origin, batch in self.batches(names, max_rows):
            yield {name: to_column(name, batch[name], origin, name in categories) for name in names}


class Source(ABC):
    """A table that can be read in pieces."""

    origin: str
    names: list[str]  # Without a stored index.
    named = True  # False for arrays, whose columns are matched by position.
    in_memory = False
    cheap_to_reread = False

    @abstractmethod
    def pieces(self, max_rows: int, min_pieces: int) -> Sequence[Any]:
        """Cut the rows, in order, into pieces of about `max_rows`, or fewer to make `min_pieces`.

        A Dask collection gives each piece as a `dask.delayed` value.
        """

    def rename(self, names: list[str]) -> None:
        """Give the columns these names, in order."""
        raise ValueError(
            f"The model was fitted on an array, so its features have no names to match with the "
            f"columns of {self.origin}. Pass an array, or fit on a table."
        )

    def expect(self, features: Sequence[Feature]) -> None:  # noqa: B027
        """Say that these features of a fitted model will be read, for files that have no types."""

    def row_bytes(self, names: Sequence[str]) -> int:
        """Roughly the memory that one row of these columns takes while it is read."""
        return 8 * len(names)

    def require(self, names: Sequence[str], role: str) -> None:
        present = set(self.names)
        absent = [name for name in names if name not in present]
        if absent:
            close = difflib.get_close_matches(str(absent[0]), self.names, n=1)
            shown = ", ".join(map(repr, self.names[:12])) + ", ..." * (len(self.names) > 12)
            others = f" (nor {len(absent) - 1} more)" if len(absent) > 1 else ""
            raise ValueError(
                f"The {role} column {absent[0]!r} is not in {self.origin}{others}. "
                + (f"Did you mean {close[0]!r}?" if close else f"Its columns are {shown}.")
            )


def unique_names(names: Sequence[Any], origin: str) -> list[str]:
    seen: dict[str, None] = {}
    for name in map(str, names):
        if name in seen:
            raise ValueError(f"Column {name!r} appears twice in {origin}. Rename one of them.")
        seen[name] = None
    return list(seen)

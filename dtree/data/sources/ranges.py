"""Files that give any range of their rows: Excel's and SAS's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dtree.data.columns.column import is_text
from dtree.data.files.paths import File
from dtree.data.sources.source import Batch, FileSource, Piece

_FEWEST_ROWS = 50_000
_CELL_BYTES = 64  # Their libraries make a Python object of each.


@dataclass
class Rows(ABC):
    """Consecutive rows of one file."""

    file: File
    schema: pa.Schema
    n_rows: int

    @abstractmethod
    def part(self, start: int, n_rows: int) -> "Rows":
        """Some of them, with no more than a task needs to read those."""

    @abstractmethod
    def read(self, names: list[str]) -> dict[str, pa.Array]: ...

    def check(self, targets: Sequence[str]) -> None:  # noqa: B027
        """Raise if these rows are not all fit to learn from."""

    def parts(self, most: int) -> Iterator["Rows"]:
        for start in range(0, self.n_rows, most):
            yield self.part(start, min(most, self.n_rows - start))


class RangePiece(Piece):
    def __init__(self, rows: Rows, as_stored: bool) -> None:
        self.as_stored = as_stored
        self.rows, self.origin, self.n_rows = rows, rows.file.origin, rows.n_rows

    def batches(self, names: Sequence[str], max_rows: int) -> Iterator[Batch]:
        stored = [name for name in names if name in self.rows.schema.names]
        for part in self.rows.parts(max_rows):
            arrays = part.read(stored) if stored else {}
            for name in stored if self.as_stored else ():
                arrays[name] = arrays[name].cast(part.schema.field(name).type)
            for name in set(names).difference(stored):
                arrays[name] = pa.repeat(part.file.partitions[name], part.n_rows)
            yield self.origin, {name: arrays[name] for name in names}


class RangeSource(FileSource):
    def __init__(self, origin: str, tables: list[Rows]) -> None:
        self.tables, self._as_stored = tables, False
        super().__init__(origin, [own.file for own in tables], [own.schema.names for own in tables])

    def require(self, names: Sequence[str], role: str) -> None:
        super().require(names, role)
        # Rows that are handed on need one type, though only some ranges' numbers may be whole.
        self._as_stored |= role == "data"
        for rows in self.tables if role == "target" else ():
            rows.check(names)

    def plain_text(self, names: Sequence[str]) -> list[str]:
        text = {field.name for own in self.tables for field in own.schema if is_text(field.type)}
        return [name for name in names if name in text]

    def row_bytes(self, names: Sequence[str]) -> int:
        return _CELL_BYTES * len(names)

    def pieces(self, max_rows: int, min_pieces: int) -> list[Piece]:
        n_rows = sum(own.n_rows for own in self.tables)
        most = min(max_rows, max(-(-n_rows // min_pieces), _FEWEST_ROWS))
        return [
            RangePiece(part, self._as_stored) for own in self.tables for part in own.parts(most)
        ]


def as_numbers(values: np.ndarray) -> pa.Array:
    """These formats keep every number as a float. Whole ones are integers, as in a CSV file."""
    known = values[~np.isnan(values)]
    are_whole = ((known == np.rint(known)) & (np.abs(known) <= 2**53)).all()
    return pa.array(values, from_pandas=True).cast(pa.int64() if are_whole else pa.float64())

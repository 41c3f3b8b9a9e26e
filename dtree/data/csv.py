"""CSV files."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv

from dtree.data.files import File
from dtree.data.source import Piece, Source, unique_names


def is_csv(file: File) -> bool:
    return bool(re.search(r"\.(csv|tsv|txt)(\.(gz|zst))?$", file.origin.lower()))


class CsvPiece(Piece):
    def __init__(self, file: File) -> None:
        self.file, self.origin = file, file.origin

    def reader(self, names: Sequence[str] = ()) -> Any:
        return pyarrow.csv.open_csv(
            self.file.filesystem.open(self.file.path, compression="infer"),
            pyarrow.csv.ReadOptions(block_size=2**24),
            convert_options=pyarrow.csv.ConvertOptions(
                include_columns=names, strings_can_be_null=True
            ),
        )

    def batches(self, names: Sequence[str], max_rows: int) -> Iterator[tuple[str, dict[str, Any]]]:
        try:
            for batch in self.reader(names):
                for start in range(0, len(batch), max_rows):
                    yield self.origin, {n: batch[n].slice(start, max_rows) for n in names}
        except pa.ArrowException as error:
            raise ValueError(f"{self.origin} cannot be read as CSV: {error}") from None


class CsvSource(Source):
    def __init__(self, files: list[File], origin: str) -> None:
        self.origin = origin
        self._pieces = [CsvPiece(file) for file in files]
        self.names = unique_names(self._pieces[0].reader().schema.names, origin)

    def pieces(self, max_rows: int, min_pieces: int) -> Sequence[Piece]:
        return self._pieces

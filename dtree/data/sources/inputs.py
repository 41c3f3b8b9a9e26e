"""Recognises each kind of input."""

import re
from typing import Any

import dask

from dtree.data.csv.source import CsvSource
from dtree.data.files.credentials import without_secrets
from dtree.data.files.excel import read_sheet
from dtree.data.files.parquet import ParquetSource
from dtree.data.files.paths import WORKBOOK, File, find_files, is_path, text_format
from dtree.data.files.sas import SAS, open_sas
from dtree.data.sources.collections import CollectionSource
from dtree.data.sources.ranges import RangeSource
from dtree.data.sources.source import FileSource, MapFiles, Source
from dtree.data.sources.tables import TableSource

_FEW_FILES = 8  # Their footers are read sooner than a task could be sent.


def open_source(
    data: Any, map_files: MapFiles, storage_options: dict[str, Any] | None = None
) -> Source:
    if dask.is_dask_collection(data):
        return CollectionSource(data)
    if not is_path(data):
        return TableSource(data)
    return open_files(find_files(data, storage_options), data, map_files)


def open_files(files: list[File], data: Any, map_files: MapFiles) -> FileSource:
    """`data` is what they were found by."""
    origin = "the files" if isinstance(data, list | tuple) else without_secrets(data)
    if all(text_format(file.origin) for file in files):
        return CsvSource(files, origin, map_files)
    for ending, read in ((WORKBOOK, read_sheet), (SAS, open_sas)):
        if all(re.search(f"{ending}$", file.origin, re.I) for file in files):
            return RangeSource(origin, map_files(read, files))
    if len(files) <= _FEW_FILES and all(file.is_local for file in files):
        return ParquetSource(files, origin, lambda read, files: list(map(read, files)))
    return ParquetSource(files, origin, map_files)

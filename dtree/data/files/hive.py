"""The columns that `key=value` folders add to the files below them."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from dtree.data.csv.spellings import DATE_TYPES, clean, try_cast

Written = dict[str, str | None]  # A file's partition values, as its folders spell them.

_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_TYPES = (pa.int64(), pa.uint64(), pa.float64(), pa.bool_(), *DATE_TYPES)


def folder_values(paths: Sequence[str], roots: Sequence[str]) -> list[Written]:
    """For each file, given the folder through which it was reached.

    Folders below the root count, and so does an unbroken run of them that ends at the root. One
    further up counts only if it tells the files apart, since it may belong to no table.
    """
    every = [_pairs(path.rpartition("/")[0]) for path in paths]
    shared = set(every[0]).intersection(*every)
    telling = {key for key in shared if len({pairs[key] for pairs in every}) > 1}
    starts = {root: len(re.sub(r"(/[^/=]+=[^/]*)+$", "", root)) for root in set(roots)}
    found = []
    for path, root, pairs in zip(paths, roots, every, strict=True):
        counted = telling.union(_pairs(path[starts[root] :].rpartition("/")[0]))
        found.append({key: value for key, value in pairs.items() if key in counted})
    return found


def _pairs(folders: str) -> Written:
    pairs = (folder.split("=", 1) for folder in folders.split("/") if "=" in folder[1:])
    return {unquote(key): None if value in _NULLS else unquote(value) for key, value in pairs}


def typed(text: pa.Array) -> pa.Array:
    """A partition column as a person would read it: `month=07` is a number."""
    values = clean(text, (), typed=True)
    if values.null_count == len(text) or pc.any(pc.match_substring_regex(values, "^0[xX]")).as_py():
        return text if text.null_count < len(text) else pa.nulls(len(text))
    return next((cast for kind in _TYPES if (cast := try_cast(values, kind)) is not None), text)


def merges(text: pa.Array, values: pa.Array) -> bool:
    """Whether different spellings, such as 007 and 7, have become one value."""
    return len(text.filter(values.is_valid()).unique()) > len(values.drop_null().unique())


def are_codes(text: pa.Array) -> bool:
    """Whether some have leading zeros, which a category keeps."""
    return bool(pc.any(pc.match_substring_regex(text, r"^0\d+$")).as_py())

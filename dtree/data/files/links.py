"""Tells which of several names for one file to read, so that no row counts twice."""

import os
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

from dtree.data.files.hive import Written


class Name(NamedTuple):
    path: str
    is_local: bool
    within: Hashable  # The filesystem, and the sheet of a workbook.
    partitions: Written
    is_given: bool  # Whether the user wrote it, rather than a folder or glob.


def once_each(names: Sequence[Name]) -> list[int]:
    """The places of the names to read, in order. A file's own name is preferred to a link.

    Stores that go by content link equal files together, so in different partitions those are
    different rows. A name that the user wrote twice is meant twice.
    """
    if len(names) == 1:
        return [0]
    real_folder = cache(os.path.realpath)

    @cache
    def count_links(path: str) -> int:
        folder = os.path.dirname(path)
        return os.path.islink(path) + count_links(folder) if folder != path else 0

    def entry(name: Name) -> str:
        folder, last = os.path.split(name.path)
        return os.path.join(real_folder(folder), last) if name.is_local else name.path

    def identity(name: Name) -> Any:
        if not name.is_local or not os.path.exists(name.path):
            return name.path
        status = os.stat(name.path)
        if status.st_nlink > 1 and status.st_ino:
            return status.st_dev, status.st_ino
        return os.path.realpath(name.path) if os.path.islink(name.path) else entry(name)

    def links(name: Name) -> int:
        return count_links(name.path) if name.is_local else 0

    def repeats(name: Name, kept: Name) -> bool:
        if name.is_given and name == kept:
            return False
        same_rows = name.partitions.items() <= kept.partitions.items()
        return same_rows or entry(name) == entry(kept) or links(name) > links(kept)

    alike: dict[Any, list[int]] = {}
    for place, name in enumerate(names):
        alike.setdefault((name.within, identity(name)), []).append(place)
    chosen = []
    for places in alike.values():
        if len(places) > 1:
            places.sort(key=lambda i: (-len(names[i].partitions), links(names[i])))
        kept: list[int] = []
        for place in places:
            if not any(repeats(names[place], names[other]) for other in kept):
                kept.append(place)
        chosen += kept
    return sorted(chosen)

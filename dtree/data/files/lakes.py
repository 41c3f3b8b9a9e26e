"""Delta, Iceberg and Hudi tables, whose folders also hold deleted and superseded rows."""

import gzip
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet as pq
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dtree.data.files.credentials import without_secrets
from dtree.data.files.hive import Written
from dtree.data.files.listing import Listing

_MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}
_ADVICE = "Write its current rows to plain parquet, or pass them as a DataFrame."
_REQUESTS_AT_ONCE = 16


def table_files(
    filesystem: AbstractFileSystem, listings: Sequence[Listing]
) -> dict[str, Written | None]:
    """For each listed file that lies in a table: its partition values, or None if it is dead."""
    is_local = isinstance(filesystem, LocalFileSystem)
    resolve = cache(os.path.realpath)

    def real(path: str) -> str:
        if not is_local:
            return path
        folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
        return f"{resolve(folder)}/{name}".replace(os.sep, "/")

    # A table's own files are parquet, though some writers give them no ending.
    paths = {
        path: real(path)
        for listing in listings
        for path in listing.files
        if "://" not in path and re.search(r"(/[^./]*|\.parquet|\.avro|\.orc)$", path)
    }
    named = {path for listing in listings if listing.is_named for path in listing.files}
    roots = {resolve(own.root) if is_local else own.root for own in listings if not own.is_named}
    found: dict[str, Written | None] = {}
    for table, kind in _tables(filesystem, set(paths.values()), listings):
        inside = {
            path: own.removeprefix(f"{table}/")
            for path, own in paths.items()
            if own.startswith(f"{table}/")
        }
        try:
            if kind == "Hudi":
                raise _Refusal("whose files also hold superseded rows.")
            if kind == "Iceberg":
                live = _iceberg_files(filesystem, table, inside, listings)
            else:
                live = _delta_files(filesystem, table)
                _check_delta(filesystem, table, live, inside, named, roots)
        except _Refusal as refusal:
            reason = str(refusal)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            reason = f"whose metadata cannot be read ({error!r:.80})."
        else:
            found |= {path: live.get(name) for path, name in inside.items()}
            continue
        article = "an" if kind == "Iceberg" else "a"
        raise ValueError(f"{without_secrets(table)} is {article} {kind} table, {reason} {_ADVICE}")
    return found


class _Refusal(Exception):
    """Its message continues "... is a Delta table,"."""


def _tables(
    filesystem: AbstractFileSystem, paths: set[str], listings: Sequence[Listing]
) -> list[tuple[str, str]]:
    """The folder and the kind of each table that holds one of the paths."""
    is_local = isinstance(filesystem, LocalFileSystem)
    folders = {path.rpartition("/")[0] + "/" for path in paths}
    above = {folder[: cut.start()] for folder in folders for cut in re.finditer("/", folder)}
    # Each look costs a request, and a partition's folder is seldom a table of its own.
    likely = {folder for folder in above if is_local or "=" not in folder.rpartition("/")[2]}
    likely |= {path.partition("/_delta_log/")[0] for own in listings for path in own.hidden} & above
    places = [
        (folder, marker)
        for folder in sorted(filter(None, likely))
        for marker in _MARKERS
        if marker != "metadata" or f"{folder}/data" in above
    ]
    is_table = partial(_is_table, filesystem)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        answers = list((map if is_local else pool.map)(is_table, places))
    return [
        (at, _MARKERS[marker]) for (at, marker), yes in zip(places, answers, strict=True) if yes
    ]


def _is_table(filesystem: AbstractFileSystem, place: tuple[str, str]) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # Above what is ours.
        if place[1] == "metadata":
            return bool(_iceberg_versions(filesystem, place[0]))
        return bool(filesystem.info("/".join(place)))
    return False


def _delta_actions(filesystem: AbstractFileSystem, table: str) -> Iterator[dict[str, Any]]:
    """Those of the last whole checkpoint, and then of each later commit."""
    commits: dict[int, str] = {}
    checkpoints: dict[tuple[int, int], list[str]] = {}
    for path in filesystem.ls(f"{table}/_delta_log", detail=False):
        if commit := re.search(r"/(\d{20})\.json$", path):
            commits[int(commit[1])] = path
        elif part := re.search(r"/(\d{20})\.checkpoint(?:\.\d+\.(\d+))?\.parquet$", path):
            checkpoints.setdefault((int(part[1]), int(part[2] or 1)), []).append(path)
    whole = {version: parts for (version, n), parts in checkpoints.items() if len(parts) == n}
    start = max(whole, default=-1)
    later = range(start + 1, max(commits, default=start) + 1)
    if not (whole or later) or not all(version in commits for version in later):
        raise _Refusal("whose log is incomplete, or has a kind of checkpoint that is not read.")
    for path in whole.get(start, ()):
        checkpoint = pq.ParquetFile(io.BytesIO(filesystem.cat_file(path)))
        wanted = ["add.path", "add.partitionValues", "add.deletionVector", "metaData", "sidecar"]
        for batch in checkpoint.iter_batches(columns=wanted, use_threads=False):
            yield from batch.to_pylist()
    texts = filesystem.cat([commits[version] for version in later]) if later else {}
    for version in later:
        actions = [json.loads(line) for line in texts[commits[version]].splitlines() if line]
        # A commit that gives a file a deletion vector both removes and adds it, in any order.
        yield from sorted(actions, key=lambda action: "add" in action)


def _delta_files(filesystem: AbstractFileSystem, table: str) -> dict[str, Written]:
    """The live files, by their paths within the table, and their partition values."""
    added: dict[str, Any] = {}
    settings: dict[str, str] = {}
    for action in _delta_actions(filesystem, table):
        if action.get("add"):
            added[unquote(action["add"]["path"])] = action["add"]
        elif action.get("remove"):
            added.pop(unquote(action["remove"]["path"]), None)
        elif action.get("metaData"):
            settings = dict(action["metaData"].get("configuration") or {})
        elif action.get("sidecar"):
            raise _Refusal("whose checkpoint has sidecar files, which are not read.")
    if any(add.get("deletionVector") for add in added.values()):
        raise _Refusal("whose current files hold rows that deletion vectors have deleted.")
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise _Refusal("whose files do not have its columns' names (column mapping).")
    if any(re.match(r"/|\w+:/", path) for path in added):
        raise _Refusal("which has files outside its folder.")
    return {
        path: {key: value or None for key, value in dict(add.get("partitionValues") or {}).items()}
        for path, add in added.items()
    }


def _check_delta(
    filesystem: AbstractFileSystem,
    table: str,
    live: dict[str, Written],
    inside: dict[str, str],
    named: set[str],
    roots: set[str],
) -> None:
    for path, name in inside.items():
        if path in named and name not in live:
            raise _Refusal(f"and {name} is not one of its current files. Pass the table's folder.")
    if live.keys().isdisjoint(inside.values()):
        raise _Refusal("and all the rows at this path have been deleted.")
    folders = tuple(f"{root}/" for root in roots)
    for name in live.keys() - inside.values():
        if (path := f"{table}/{name}").startswith(folders) and not filesystem.exists(path):
            raise FileNotFoundError(f"{name} is missing from the Delta table {table}.")


def _iceberg_versions(filesystem: AbstractFileSystem, table: str) -> dict[int, str]:
    paths = filesystem.ls(f"{table}/metadata", detail=False)
    found = (re.search(r".*/v?(\d+)[^/]*\.metadata\.json(\.gz)?$", path) for path in paths)
    return {int(match[1]): match[0] for match in found if match}


def _iceberg_files(
    filesystem: AbstractFileSystem, table: str, inside: dict[str, str], listings: Sequence[Listing]
) -> dict[str, Written]:
    """The manifests are Avro, so the files are checked by the current snapshot's totals.

    They hold all of their columns. Their folders name transforms of those, such as `day_month`.
    """
    versions = _iceberg_versions(filesystem, table)
    text = filesystem.cat_file(versions[max(versions)])
    metadata = json.loads(gzip.decompress(text) if text.startswith(b"\x1f\x8b") else text)
    snapshots = {snapshot["snapshot-id"]: snapshot for snapshot in metadata.get("snapshots", ())}
    summary = snapshots.get(metadata.get("current-snapshot-id"), {}).get("summary", {})
    data = {path: name for path, name in inside.items() if not name.startswith("metadata/")}
    sizes = {path: size for listing in listings for path, size in listing.files.items()}
    totals = {
        "total-data-files": len(data),
        "total-delete-files": 0,
        "total-files-size": sum(sizes[path] or filesystem.size(path) for path in data),
    }
    if any(str(summary.get(key)) != str(total) for key, total in totals.items()):
        raise _Refusal("and these are not just its current files, so they may hold deleted rows.")
    return {name: {} for name in data.values()}

"""Lists the files that a path, folder or glob stands for. What cannot be listed is an error."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

_NOTES = (".crc", ".md", ".txt", ".json", ".yaml", ".yml", ".log", ".html", ".ini", "$folder$")
_NOTE_NAMES = ("/readme", "/license", "/thumbs.db", "/manifest")
# A partition column may start with an underscore. Only root can read a volume's lost+found.
_HIDDEN = re.compile(r"/(\.|(_[^/=]*|lost\+found)(/|$))")
_MARKER = re.compile(
    r"/(_SUCCESS|_(common_|spark_)?metadata|_(started|committed)_\w+|_temporary|_delta_log"
    r"|lost\+found)$"
)

Sizes = dict[str, int | None]  # In bytes, by path, where listing tells them.


class Listing(NamedTuple):
    files: Sizes  # In natural order (2 before 10).
    root: str  # The folder that holds them all.
    is_named: bool = False  # Whether the path was a file's own.
    hidden: tuple[str, ...] = ()


def list_files(filesystem: AbstractFileSystem, path: str) -> Listing:
    try:  # `isfile` would report a refusal or a dead server as an absent file.
        info = filesystem.info(path)
    except FileNotFoundError:
        info = {"type": None}
    if info["type"] == "file" and not path.endswith("/"):
        return Listing({path: info.get("size")}, path.rpartition("/")[0], is_named=True)
    if "://" in path:  # A web address: its query is no glob, and its links are no folder.
        return Listing({}, path)
    is_glob = glob.has_magic(path) and info["type"] is None
    root = re.split(r"(?:^|/)[^/]*[*?\[]", path)[0] if is_glob else path.rstrip("/")
    if isinstance(filesystem, LocalFileSystem):
        matches = _local_glob(path, root) if is_glob else [path] * bool(info["type"])
        found: Sizes = dict.fromkeys(file for match in matches for file in _walk(match))
    else:
        found = _remote_glob(filesystem, path) if is_glob else _find(filesystem, path)
    notes = tuple(end for end in _NOTES + _NOTE_NAMES if not (is_glob and path.endswith(end)))
    # Object stores mark a folder with an empty key of its name.
    folders = {root, *(name.rpartition("/")[0] for name in found)}
    files = {
        name: found[name]
        for name in sorted(found, key=_natural_order)
        if name not in folders
        and not name.lower().endswith(("/", *notes))
        and not _HIDDEN.search(name, len(root))
    }
    return Listing(files, root, hidden=tuple(found.keys() - files.keys()))


def without_markers(paths: list[str]) -> list[str]:
    """A shell's glob lists a writer's markers and notes too. What may be data is kept."""
    notes = tuple(end for end in _NOTES + _NOTE_NAMES if end != ".txt")

    def is_marker(path: str) -> bool:
        name = "/" + path.replace(os.sep, "/").rstrip("/")
        return bool(_MARKER.search(name)) or (name.lower().endswith(notes) and os.path.isfile(path))

    return [path for path in paths if not is_marker(path)] or paths


def _natural_order(path: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]


def _walk(path: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Links are followed. A broken one is listed, so that reading it fails."""
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in above:
        for name in os.listdir(path):
            if not _HIDDEN.match(f"/{name}"):
                yield from _walk(f"{path.rstrip('/')}/{name}", (*above, real))


def _local_glob(pattern: str, root: str) -> list[str]:
    def matches(pattern: str) -> list[str]:
        found = (path.replace(os.sep, "/") for path in glob.glob(pattern, recursive=True))
        return [path for path in found if not _HIDDEN.search(path, len(root))]

    # `glob` passes over the folders that it may not read.
    for slash in re.finditer("/", pattern):
        if slash.start() >= len(root):
            for folder in matches(pattern[: slash.end()]):
                os.scandir(f"{folder}.").close()
    return matches(pattern)


def _find(filesystem: AbstractFileSystem, folder: str) -> Sizes:
    walks = type(filesystem).find is AbstractFileSystem.find  # And then omits what it cannot list.
    if walks and not filesystem.exists(folder):
        return {}
    found = filesystem.find(folder, detail=True, **{"on_error": "raise"} if walks else {})
    return {path: info.get("size") for path, info in found.items() if info["type"] != "directory"}


def _remote_glob(filesystem: AbstractFileSystem, pattern: str) -> Sizes:
    found: Sizes = {}
    for path, info in filesystem.glob(pattern, detail=True).items():
        is_folder = info["type"] == "directory"
        found |= _find(filesystem, path) if is_folder else {path: info.get("size")}
    return found

"""Writes a local file so that it appears only when it is whole, and replaces only its like."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dtree.tree.kinds import check_name, check_replaceable


def check_output(path: str | os.PathLike[str], kind: str) -> Path:
    """The file that `path` leads to, if one of this kind (see `kinds`) may be written there."""
    final, name = Path(path).resolve(), os.fspath(path)
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {name}: its folder does not exist.")
    if final.exists() and not final.is_file():
        raise ValueError(f"Cannot write {name}: it is a folder or a device. Give a file's name.")
    check_name(name, kind)
    check_name(str(final), kind)
    if final.exists():
        if not os.access(final, os.W_OK):
            raise PermissionError(f"Cannot write {name}: it is read-only.")
        with final.open("rb") as existing:
            check_replaceable(name, kind, existing)
    return final


@contextmanager
def replacing(path: str | os.PathLike[str], kind: str) -> Iterator[Path]:
    """A temporary path beside this one, which takes its place only if the block succeeds.

    A link stays, and the file that it leads to is replaced. The new file has the old one's
    permissions, and is private until then.
    """
    final = check_output(path, kind)
    draft = final.with_name(f".{final.name[:50]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        draft.touch(0o600 if final.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if final.exists():
            _copy_permissions(final, draft)
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # Only root can give a file away.
                os.chown(new, owner, group)
    with suppress(PermissionError):  # Some filesystems have no modes.
        shutil.copystat(old, new)  # With its access control list.
        os.utime(new)
        if new.stat().st_gid != status.st_gid:  # One group's rights must not pass to another.
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)

"""Keeps credentials out of messages, and so out of logs."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

# A password may hold a slash, as AWS secret keys do. Digits alone after a colon are a port.
_USER = r"://(?:([^/@]*|[^/@:]*:(?!\d+/)[^@]*)@)?"
_SECRET_NAME = re.compile("key|secret|token|pass|sig|credential|auth|connection_string", re.I)
_SHORTEST_SECRET = 4


def without_secrets(path: Any) -> str:
    """A URL without its user, password and query, which is where signatures go.

    >>> without_secrets("https://ann:a/b@example.org:80/loans.parquet?signature=1")
    'https://example.org:80/loans.parquet'
    """
    return re.sub(_USER + r"([^?]*).*", r"://\2", os.fspath(path))


def _secrets(options: Any, name: str = "") -> Iterator[str]:
    if isinstance(options, dict):
        for key, value in options.items():
            yield from _secrets(value, f"{name} {key}")
    elif isinstance(options, list | tuple):
        for value in options:
            yield from _secrets(value, name)
    elif isinstance(options, str) and _SECRET_NAME.search(name):
        yield options
    elif isinstance(options, str) and (url := re.search(_USER + r"[^?]*\??(.*)", options)):
        yield from (url[1] or "").split(":")
        yield from (pair.partition("=")[2] or pair for pair in url[2].split("&"))


@contextmanager
def hiding_secrets(
    url: str, storage_options: dict[str, Any] | None, origin: str | None = None
) -> Iterator[None]:
    """Raise a storage library's error again, as a built-in one that repeats no credential."""
    origin = origin or without_secrets(url)
    try:
        yield
    except Exception as error:
        # dtree's own errors name no credential, and their callers tell them apart by type.
        is_own = type(error).__module__.startswith("dtree.")
        if "://" not in origin or is_own or isinstance(error, MemoryError):
            raise
        text = str(error)
        secrets = {form(s) for s in _secrets([url, storage_options]) for form in (str, unquote)}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        text = re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", text)
        if isinstance(error, ValueError | TypeError | ImportError) and text == str(error):
            raise
        known = (FileNotFoundError, PermissionError)
        kind = next((kind for kind in known if isinstance(error, kind)), OSError)
        cause = "it does not exist." if kind is FileNotFoundError else text or type(error).__name__
        hidden = kind(f"Cannot reach {origin}: {cause}")
        try:
            raise hidden from None
        finally:
            hidden.__context__ = None  # Dask would send it, headers and all, to the scheduler.

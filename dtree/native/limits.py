"""How much memory a process may take."""

from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import dask.config
from dask.utils import parse_bytes


def configured_limit() -> int | None:
    """The Dask setting `dtree.memory-limit`."""
    limit = dask.config.get("dtree.memory-limit", None)
    if limit is None:
        return None
    try:
        if (n_bytes := parse_bytes(limit)) > 0:
            return n_bytes
    except (ValueError, AttributeError):
        pass
    raise ValueError(f"The memory limit must be a size such as '2GB', not {limit!r}.")


@cache
def machine_limit() -> int:
    """Most of the machine's or container's memory."""
    # Only this module of `distributed` is run: importing the package takes a tenth of a second.
    package: Any = find_spec("distributed")
    spec: Any = PathFinder.find_spec("system", package.submodule_search_locations)
    spec.loader.exec_module(system := module_from_spec(spec))
    return int(0.8 * system.memory_limit())

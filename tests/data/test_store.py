"""Spilled arrays come back as they were, however the system takes their bytes."""

import os

import numpy as np
import pytest

from dtree.data.store import Stored


@pytest.mark.parametrize("system", ["whole writes", "short writes", "no writev"])
def test_spilled_arrays_come_back_unchanged(system, monkeypatch):
    if system == "short writes":
        monkeypatch.setattr(
            os, "writev", lambda file, buffers: os.write(file, b"".join(buffers[:3])[:777]), False
        )
    elif system == "no writev":
        monkeypatch.delattr(os, "writev", raising=False)
    rng = np.random.default_rng(0)
    small = [rng.integers(0, 99, n % 7).astype("i4") for n in range(1500)]
    kinds = small, [rng.normal(size=(300, 3))[::2], np.empty(0)], [rng.normal(size=300_000)]
    stores = [Stored(arrays, 0) for arrays in kinds]
    for arrays, stored in zip(kinds, stores, strict=True):
        assert not stored.is_resident
        for given, mapped in zip(arrays, stored.arrays(), strict=True):
            np.testing.assert_array_equal(given, mapped, strict=True)

"""Both ways of coding rows, against NumPy's search."""

import numpy as np
import pytest

from dtree.data.bins import keys_of, make_bins
from dtree.data.coding import encode_rows
from dtree.data.columns.column import is_missing, missing_value
from dtree.tree.features import Feature
from dtree.tree.keys import LARGEST, MISSING


def awkward_column(rng, dtype, n_rows, n_bins):
    """Values at the type's ends and beside the edges, and edges that the type cannot hold."""
    if dtype.kind == "f":
        info = np.finfo(dtype)
        ends = [-np.inf, info.min, -info.smallest_subnormal, -0.0, 0, info.tiny, info.max, np.inf]
        edges = rng.normal(size=n_bins) * 10.0 ** rng.integers(-50, 45, n_bins)
        edges = np.concatenate([edges, ends])
        with np.errstate(over="ignore"):
            near = edges.astype(dtype)
            pool = [
                near,
                np.nextafter(near, dtype.type(np.inf)),
                np.nextafter(near, -abs(near) - 1),
            ]
    else:
        info = np.iinfo(dtype)
        edges = rng.integers(-(2**33), 2**33, n_bins) >> rng.integers(0, 30, n_bins)
        edges = np.concatenate([edges, [info.min + 1, info.max]])
        near = edges.clip(info.min + 2, info.max - 1).astype(dtype)
        pool = [near - 1, near, near + 1]
    values = rng.choice(np.concatenate(pool), n_rows)
    values[rng.random(n_rows) < 0.05] = missing_value(dtype)
    return values, np.unique(keys_of(rng.permutation(edges)[:n_bins]))


@pytest.mark.parametrize("in_registers", [True, False])
@pytest.mark.parametrize("n_rows", [1, 63, 1024, 3001])
def test_codes_and_ranges_are_those_of_a_plain_search(n_rows, in_registers):
    rng = np.random.default_rng(n_rows)
    kinds = [(np.dtype(t), n) for t in ("f4", "f8", "i4", "i8") for n in (0, 1, 2, 40, 255, 700)]
    columns, lows = zip(*(awkward_column(rng, t, n_rows, n) for t, n in kinds), strict=True)
    columns = [np.repeat(own, 3)[::3] if rng.random() < 0.3 else own for own in columns]
    features = [Feature("x", "float" if t.kind == "f" else "integer") for t, _ in kinds]
    bins = make_bins(features, lows, [LARGEST if len(low) else None for low in lows])
    codes = np.zeros((n_rows, bins.row_bytes), np.uint8)
    ranges = encode_rows(bins, columns, codes, True, in_registers)
    for i, (values, low) in enumerate(zip(columns, lows, strict=True)):
        known = ~is_missing(values) & (len(low) > 0)
        keys = keys_of(np.where(known, values, 0))
        expected = np.searchsorted(low, keys, side="right").clip(1) * known
        own = codes[:, bins.byte[i] : bins.byte[i + 1]]
        assert (own @ 256 ** np.arange(own.shape[1]) == expected).all(), kinds[i]
        for code in range(1, len(low) + 1):
            inside = keys[expected == code]
            extremes = [inside.min(initial=LARGEST), inside.max(initial=MISSING)]
            assert ranges[bins.start[i] + code].tolist() == extremes


def test_other_bytes_of_a_row_stay_as_they_are():
    lows = [np.arange(5), np.arange(300), np.arange(5)]
    bins = make_bins([Feature("x", "integer")] * 3, lows, [None] * 3)
    bins.byte = [9, 3, 1]
    codes = np.full((100, 12), 77, np.uint8)
    encode_rows(bins, [np.full(100, value) for value in (2, 299, 4)], codes, False)
    assert (codes == [77, 5, 77, 44, 1, 77, 77, 77, 77, 3, 77, 77]).all()

import numpy as np
import pytest

from dtree.data.bins import make_bins
from dtree.data.blocks import Rows
from dtree.histogram.counting import Counter, count
from dtree.histogram.layout import _fit_words
from dtree.native.jit import kernel
from dtree.tree.features import Feature


@kernel
def count_rows(counter, rows, indices, shares, features, histogram):
    count(counter, rows, indices, shares, features, histogram)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_histograms_equal_numpys(seed, packed):
    rng = np.random.default_rng(seed)
    n_features, n_rows = rng.choice([1, 5, 31, 32, 33, 100]), 9000
    sizes = rng.choice([2, 40, 255, 700], n_features, p=[0.2, 0.2, 0.45, 0.15])
    features = [Feature(f"x{i}", "integer") for i in range(n_features)]
    bins = make_bins(features, [np.arange(size) for size in sizes], [None] * n_features)
    values = rng.integers(0, sizes + 1, (n_rows, n_features))
    codes = np.zeros((n_rows, bins.row_bytes), np.uint8)
    codes[:, bins.byte[:-1]] = values % 256
    codes[:, bins.byte[:-1][sizes > 255] + 1] = values[:, sizes > 255] // 256
    rows = Rows(codes=codes, labels=rng.integers(0, 2, n_rows))
    layout = _fit_words(n_rows, 2, [1.0], [1.0], True, False)
    layout.packed_rows, layout.packed_count_bits, layout.packed_low_bits = 3000 * packed, 32, 32
    counter = Counter(bins, layout)
    for share, n_chosen in ((0.9, n_features), (0.5, n_features), (0.2, 1 + n_features // 2)):
        indices = np.flatnonzero(rng.random(n_rows) < share).astype(np.uint32)
        chosen = np.sort(rng.permutation(n_features)[:n_chosen])
        found, expected = np.zeros((2, len(bins.low), 2), np.int64)
        count_rows(counter, rows, indices, np.empty(0), chosen, found)
        places = bins.start[chosen] + values[indices][:, chosen]
        np.add.at(expected, (places, rows.labels[indices, None]), 1)
        np.testing.assert_array_equal(found, expected)

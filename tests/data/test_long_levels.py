"""Long text is counted by its digests, and gives the model that it would have given whole."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dtree import DecisionTreeClassifier as Classifier
from dtree.data import levels
from dtree.data.columns.column import to_column


def test_a_summary_of_long_text_is_small():
    column = to_column("note", pa.array([f"note {i}".ljust(3000, ".") for i in range(2000)]), "")
    summary = levels.count_levels(column, False)
    merged = levels.merge_counts([summary, levels.count_levels(column.take(np.arange(9)), False)])
    assert merged.levels.nbytes < 100_000
    assert merged.counts.tolist() == [2] * 9 + [1] * 1991


@pytest.mark.parametrize("n_levels", [50, 3000, 10**9])
def test_digests_do_not_change_the_model(n_levels, monkeypatch):
    codes = np.random.default_rng(0).zipf(1.05, 30_000) % n_levels
    notes = [f"note {code}".ljust(code % 2 * 90, ".") for code in codes]
    frame = pd.DataFrame({"note": notes, "y": [str(code % 3) * 2000 for code in codes]})
    expected = Classifier(max_depth=2).fit(frame, "y")
    monkeypatch.setattr(levels, "_MOST_BYTES", 1000)
    model = Classifier(max_depth=2).fit(dd.from_pandas(frame, 3), "y")
    assert model.tree_.features == expected.tree_.features
    assert model.to_text() == expected.to_text()

"""Work on a tiny table stays in the calling thread, and gives what other threads would."""

import numpy as np
import pandas as pd
import pytest

import dtree
from dtree.engine import dataset, pool, runner
from dtree.grow import scheduling


def table(n_rows):
    rng = np.random.default_rng(0)
    x, shop = rng.normal(size=n_rows), rng.integers(0, 20, n_rows)
    y = x + shop % 2 + rng.normal(size=n_rows) > 0.5
    return pd.DataFrame({"x": x, "shop": [f"shop {own}" for own in shop], "y": y})


@pytest.fixture
def handed_over(monkeypatch):
    calls, start = [], pool._start
    monkeypatch.setattr(pool, "_start", lambda *given: (calls.append(1), start(*given)))
    return calls


@pytest.mark.parametrize(
    "model",
    [dtree.DecisionTreeClassifier(), dtree.RandomForestClassifier(n_estimators=4, shrinkage=0)],
)
def test_a_tiny_table_needs_no_other_thread(model, handed_over, monkeypatch):
    rows = table(500)
    model.fit(rows, "y")
    assert not handed_over
    here = model.evaluate(rows, "y").to_dict(), model.to_python()
    handed_over.clear()
    for module in (dataset, runner, scheduling):
        monkeypatch.setattr(module, "BRIEF_VALUES", 0)
    assert here == (model.fit(rows, "y").evaluate(rows, "y").to_dict(), model.to_python())
    assert handed_over


def test_a_larger_one_leaves_the_caller_free_for_ctrl_c(handed_over):
    dtree.DecisionTreeClassifier(max_depth=2, n_jobs=1).fit(table(40_000), "y")
    assert handed_over

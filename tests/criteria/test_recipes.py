"""The manual's recipes for a new criterion and a new loss, followed to the letter."""

import re
import sys
from importlib import import_module
from pathlib import Path

import brute_force
import numpy as np
import pytest
from helpers import PATHS, assert_same_tree, awkward_table, engine_path

import dtree
from dtree import criteria, losses

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


@pytest.fixture(scope="module")
def added(tmp_path_factory):
    folder, text = tmp_path_factory.mktemp("recipes"), PAGE.read_text("utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        for (name, source), registry in zip(
            re.findall(r"```py\n# dtree/\w+/(\w+)\.py\n(.*?)```", text, re.S),
            [criteria.CLASSIFICATION, losses.REGRESSION],
            strict=True,
        ):
            (folder / f"{name}.py").write_text(source)
            kind = re.search(rf'`"{name}": (\w+)`', text)[1]
            patch.setitem(registry, name, getattr(import_module(name), kind))
        yield
    del sys.modules["matsushita"], sys.modules["log_cosh"]


def matsushita(criterion, y, w):
    counts = np.bincount(y, w)
    return np.sqrt(counts * (counts.sum() - counts)).sum()


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_new_criterion_finds_the_best_splits(added, monkeypatch, n_classes):
    monkeypatch.setattr(brute_force, "cost", matsushita)
    frame = awkward_table(n_classes, 200, n_classes)
    X, y, models = frame.drop(columns="y"), frame["y"].to_numpy(), []
    for path in PATHS[:3]:
        with engine_path(path, n_bins=8):
            models.append(
                dtree.DecisionTreeClassifier(criterion="matsushita", max_depth=3).fit(X, y)
            )
        assert_same_tree(models[0], models[-1])
    assert models[0].get_n_leaves() > 4
    brute_force.check_every_node(models[0], X, y)


def test_a_new_criterion_makes_multiway_splits(added):
    frame = awkward_table(0, 200, 3, nulls=False)
    model = dtree.DecisionTreeClassifier(criterion="matsushita", max_depth=1, max_branches=3)
    tree = model.fit(frame, "y").tree_
    assert tree.gains[0] == pytest.approx((tree.weight * tree.impurity) @ [1, -1, -1, -1])


def test_a_new_loss_is_lowered(added):
    frame = awkward_table(1, 2000, 0).assign(y=lambda rows: 3 * rows["smooth"])
    model = dtree.GradientBoostingRegressor(loss="log_cosh", n_estimators=40, validation=0.3)
    assert model.fit(frame, "y").score(frame, "y") > 0.98
    assert (np.diff(model.validation_loss_) < 0).all()

"""Boosting's quick ways give the model of its general ones, bit for bit."""

import itertools
import signal
import threading
import time
from unittest import mock

import numpy as np
import pytest
from helpers import assert_same_tree, awkward_table

from dtree import GradientBoostingClassifier as Classifier
from dtree import GradientBoostingRegressor as Regressor
from dtree.engine import keeping, pool
from dtree.ensemble.boosting import rounds, search
from dtree.ensemble.boosting.passes import InPasses
from dtree.grow.nodes import can_split
from dtree.native.jit import kernel
from dtree.splits.search import open_counted


def in_passes():
    return mock.patch.object(rounds, "fits_in_memory", lambda *_: False)


def outcome(model, *args):
    model.fit(*args)
    return model.base_, model.validation_loss_, model.trees_


def assert_same(first, second):
    np.testing.assert_array_equal(first[0], second[0])
    np.testing.assert_array_equal(first[1], second[1])
    for pair in zip(first[2], second[2], strict=True):
        assert_same_tree(*pair)


def random_fit(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_classes = int(rng.choice([60, 900, 6000, 25_000])), [0, 0, 2, 3][seed % 4]
    table = awkward_table(seed, n_rows, n_classes)
    options = {
        "n_estimators": 3,
        "max_depth": int(rng.integers(1, 9)),
        "min_samples_leaf": int(rng.choice([1, 20])),
        "l2_regularization": float(rng.choice([0, 1])),
        "subsample": float(rng.choice([0.5, 1])),
        "max_features": [None, 2][rng.integers(2)],
        "max_bins": int(rng.choice([5, 256, 600])),
        "validation": [None, 0.3][rng.integers(2)],
        "random_state": seed,
    }
    if seed % 4 == 1:
        options |= {"loss": "quantile", "quantile": float(rng.choice([0.02, 0.5, 0.9]))}
        table["y"] = [table["y"], table["y"].round(), table["y"] ** 3][seed % 3]
    weights = [None, rng.integers(0, 4, n_rows), rng.lognormal(size=n_rows)][rng.integers(3)]
    return (Classifier if n_classes else Regressor)(**options), table, "y", weights


@pytest.mark.parametrize("seed", range(36))
def test_a_crew_of_any_size_grows_the_model_of_passes(seed):
    model, *args = random_fit(seed)
    with in_passes():
        expected = outcome(model, *args)
    for n_jobs in 1, 7:
        assert_same(outcome(model.set_params(n_jobs=n_jobs), *args), expected)


@kernel
def open_plainly(state, search):
    """Score every feature again, in the nodes that the search has just screened."""
    for node in range(state.n_searched, state.nodes.n):
        if state.splits_roots and can_split(state.nodes, node):
            seed = state.nodes.items[node].seed
            open_counted(search, state.slots[node], state.nodes.totals[node], seed)


@pytest.mark.parametrize("seed", range(16))
def test_screening_rules_out_no_best_feature(seed):
    model, *args = random_fit(seed)
    split_nodes, were_screened = search.split_nodes, []

    def split_plainly(state, own):
        were_screened.append(own.screened)
        own.screened = False
        open_plainly(state, own)
        split_nodes(state, own)

    expected = outcome(model.set_params(n_jobs=1), *args)
    with in_passes(), mock.patch.object(search, "split_nodes", split_plainly):
        assert_same(outcome(model, *args), expected)
    assert any(were_screened) or all(tree.n_nodes == 1 for tree in expected[2])


@pytest.mark.parametrize("lost", [0, 1, 4, 9])
def test_state_that_is_lost_is_made_again(lost):
    model = Regressor(loss="absolute_error", n_estimators=3, max_depth=2, subsample=0.8)
    table, one_pass, passes = awkward_table(0, 500, 0), InPasses._pass, iter(range(1000))

    def losing(*args):
        if next(passes) == lost + 1:
            keeping._by_token.clear()
        return one_pass(*args)

    expected = outcome(model, table, "y")
    with in_passes(), mock.patch.object(InPasses, "_pass", losing):
        assert_same(outcome(model, table, "y"), expected)


def test_an_interrupted_fit_leaves_no_thread_at_work():
    model = Classifier(n_estimators=100_000, n_jobs=3, verbose=False)
    take_steps, numbers = rounds._Booster._take_steps, itertools.count()

    def interrupting(*args):
        if next(numbers) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return take_steps(*args)

    with (
        mock.patch.object(rounds._Booster, "_take_steps", interrupting),
        pytest.raises(KeyboardInterrupt),
    ):
        model.fit(awkward_table(0, 20_000), "y")
    deadline = time.monotonic() + 10
    while pool._busy and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not pool._busy and next(numbers) < 10_000

"""Trees with every kind of node and feature, made at random, and rows that sit on their cuts."""

from functools import cache

import numpy as np
import pyarrow as pa

import dtree
from dtree.predict.predictor import Predictor
from dtree.tree.checking import check_tree
from dtree.tree.keys import float_keys
from dtree.tree.tree import (
    COMPETITOR,
    HALF,
    INCLUSIVE,
    PRIMARY,
    SPLIT,
    SPREAD,
    STAY,
    SURROGATE,
    WHOLE,
    Tree,
    offsets,
)

AWKWARD = 'O\'Neil "x" <b> `y` %s;--'
LABELS = ["=1+1", 'O\'Neil "x" <b>\\', "né\n${a}"]
_FLOATS = [-np.inf, -1e300, -2.5, -0.0, 1e-7, 0.1, 0.15, 0.1 + 0.2, 1 / 3, 2.0**53, np.inf]
_NOON = 1_700_000_000 * 10**6
_MIDNIGHT = 19_000 * 86_400 * 10**6
# For each feature: its type, the values it is fitted on, and others that it then meets.
COLUMNS = {
    "double": (
        pa.float64(),
        _FLOATS,
        [np.nan, *np.nextafter(_FLOATS[1:-1], 1), 0.1499999999999999],
    ),
    "single": (pa.float32(), [-2.5, 0.1, 0.15, 0.3, 0.7, 1e10], [np.nan, np.inf, 0.14999999]),
    "select": (pa.int64(), [-3, 0, 1, 2, 20240131], [-4, -1, 3, 20240130]),
    "wide": (pa.int64(), [-(2**62), 0, 2**53, 2**53 + 1, 2**63 - 2], [2**53 - 1, 2**53 + 2]),
    "flag": (pa.bool_(), [False, True], []),
    "day": (pa.date32(), [-400, 0, 19_000, 19_001], [-401, 18_999, 19_002]),
    "moment": (pa.timestamp("us"), [_MIDNIGHT, _NOON, _NOON + 1, _NOON + 500_000], [_NOON - 1, 0]),
    "instant": (pa.timestamp("us", "UTC"), [_MIDNIGHT, _NOON, _NOON + 1], [_NOON + 2, _NOON - 1]),
    "nanos": (pa.timestamp("ns"), [_NOON * 1000, _NOON * 1000 + 1000], [_NOON * 1000 - 1000]),
    "clock": (pa.time64("us"), [1, 36 * 10**8, 36 * 10**8 + 1], [0, 86_399_999_999]),
    "wait": (pa.duration("us"), [-5, 0, 10**6, 10**12 + 1], [-6, 1, 10**12]),
    AWKWARD: (pa.string(), ["", "NULL", "a or b", "b", "B", *LABELS], ["unseen", "b ", "_"]),
    "grade": (pa.string(), ["low", "mid", "high", "top"], ["unseen"]),
    "code": (pa.int64(), [-1, 7, 2**53 + 1], [8, 2**53]),
    "rate": (pa.float64(), [0.1, 0.1 + 1e-12, 2.0], [np.nan, 0.2]),
}


def table_of(columns, names):
    arrays = {name: pa.array(columns[name], COLUMNS[name][0], from_pandas=False) for name in names}
    return pa.table(arrays)


def rows_for(names, seed=0, n_rows=500):
    rng, columns = np.random.default_rng(seed), {}
    absence = rng.choice([0, 0.2, 0.7, 1], n_rows, p=[0.3, 0.45, 0.24, 0.01])
    for name in names:
        pool = [*COLUMNS[name][1], *COLUMNS[name][2]]
        columns[name] = [
            None if rng.random() < p else pool[rng.integers(len(pool))] for p in absence
        ]
    return table_of(columns, names)


@cache
def _blank_model(names, n_classes):
    table = table_of({name: (COLUMNS[name][1] * 12)[:12] for name in names}, names)
    grades = pa.DictionaryArray.from_arrays([0, 1, 2, 3] * 3, COLUMNS["grade"][1], ordered=True)
    table = table.set_column(names.index("grade"), "grade", grades)
    estimator = dtree.DecisionTreeClassifier if n_classes else dtree.DecisionTreeRegressor
    y = (LABELS[:n_classes] * 6)[:12] if n_classes else np.arange(12.0)
    return estimator(max_depth=1, categorical_features=["code", "rate"]).fit(table, y)


def _random_parts(rng, feature, n_branches):
    if feature.kind == "nominal":
        n_known = rng.integers(2, len(feature.levels) + 1)
        keys = np.sort(rng.choice(len(feature.levels), n_known, replace=False))
        return keys, rng.permutation(np.arange(n_known) % n_branches)
    values = COLUMNS[feature.name][1]
    if feature.kind in ("ordered", "boolean"):
        values = range(1, len(values))
    keys = float_keys(values) if feature.kind == "float" else np.array(values, np.int64)
    n_cuts = min(len(keys), n_branches - 1 - (rng.random() < 0.15))
    keys, tags = np.sort(rng.choice(keys, n_cuts, replace=False)), [WHOLE, INCLUSIVE]
    tag = rng.choice(tags + [HALF] * (feature.kind != "float"))
    inclusive = tag == INCLUSIVE and feature.kind not in ("ordered", "boolean")
    inclusive &= float_keys([np.inf])[0] not in keys
    return keys + inclusive, np.full(n_cuts, tag if inclusive or tag == HALF else WHOLE)


def random_tree(rng, features, width, spread, depth=4, binary=False):
    parent, weight, counts, splits, keys, tags = [], [], [], [], [], []
    pending = [(-1, 0)]
    while pending:
        above, level = pending.pop()
        node, before = len(parent), len(splits)
        parent.append(above)
        weight.append(rng.integers(1, 4))
        if level < depth and (level < 2 or rng.random() < 0.7):
            n_branches = rng.choice([2, 2, 2, 3, 4])
            missing = rng.choice([*range(n_branches), STAY, *[SPREAD] * 3 * spread])
            roles = [
                PRIMARY,
                *[COMPETITOR] * rng.integers(2),
                *[SURROGATE] * rng.choice([0, 0, 1, 3]),
            ]
            if binary:
                n_branches, missing, roles = 2, rng.integers(2), roles[: 1 + (COMPETITOR in roles)]
            for role, feature in zip(roles, rng.permutation(len(features)), strict=False):
                own, marks = _random_parts(rng, features[feature], n_branches)
                nominal = features[feature].kind == "nominal"
                reverse = (
                    role == SURROGATE and n_branches == 2 and not nominal and rng.random() < 0.5
                )
                fields = feature, n_branches, missing, len(keys), len(own), role, reverse, 1, 1, 1
                splits.append(fields)
                keys += own.tolist()
                tags += marks.tolist()
            pending += [(node, level + 1)] * n_branches
        counts.append(len(splits) - before)
    n = len(parent)
    tree = Tree(
        features,
        np.array(parent, np.int32),
        np.full(n, 9),
        np.array(weight, float),
        rng.integers(1, 4, (n, width)).astype(float) if width > 1 else rng.normal(size=(n, 1)),
        np.ones(n),
        offsets(np.array(counts)),
        np.array(splits, SPLIT),
        np.array(keys, np.int64),
        np.array(tags, np.int16),
    )
    check_tree(tree)
    return tree


def random_model(seed, names=tuple(COLUMNS), n_classes=3, spread=False):
    blank = _blank_model(tuple(names), n_classes)
    rng = np.random.default_rng(seed)
    return blank._with_state(tree_=random_tree(rng, blank.tree_.features, n_classes or 1, spread))


def with_losses(model):
    """The same tree, deciding by a loss matrix."""
    own, losses = model._predictor, np.array([[0, 1, 4], [2, 0, 1], [1, 3, -1.0]])
    changed = model._with_state()
    changed._make_predictor = lambda: Predictor(own.trees, own.values, own.classes, losses)
    return changed


def chain_model(n_leaves, missing=0):
    """A tree as deep as it has leaves: x < 1, else x < 2, and so on."""
    model = dtree.DecisionTreeRegressor().fit({"x": [0, 1], "y": [0.0, 1.0]}, "y")
    n, inner = 2 * n_leaves - 1, np.arange(n_leaves - 1)
    splits = np.zeros(len(inner), SPLIT)
    splits["n_branches"], splits["first"], splits["size"], splits["missing"] = 2, inner, 1, missing
    tree = Tree(
        model.tree_.features,
        np.array([-1, *np.repeat(2 * inner, 2)], np.int32),
        np.ones(n, np.int64),
        np.ones(n),
        np.arange(n, dtype=float)[:, None],
        np.ones(n),
        offsets(np.array([1, 0] * len(inner) + [0])),
        splits,
        inner + 1,
        np.zeros(len(inner), np.int16),
    )
    check_tree(tree)
    return model._with_state(tree_=tree)

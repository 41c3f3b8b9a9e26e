"""Each feature through each interface and on awkward tables, beside the fastest peer.

Each side starts from the same input, and pays for any conversion that it needs.
"""

import argparse
import compileall
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import ensemble, metrics
from sklearn.tree import DecisionTreeClassifier

import dtree
from benchmarks import PLAIN_FOREST, peers, shapes
from benchmarks.clusters import workers
from benchmarks.harness import N_CORES, best_of, print_table
from benchmarks.inputs import INTERFACES, SHAPES, Given

Calls = tuple[Callable[[], Any], dict[str, Callable[[], Any]]]  # dtree's, and its peers' by name.
_FEW_VALUES = 200_000  # Above this, scikit-learn is far from the fastest at fitting.
_MANY_ROWS = 10**6  # From here on, time should follow the rows.


def _labelled(given: Given) -> tuple[Any, Any]:
    return given.data if isinstance(given.data, tuple) else (given.data, "y")


def _matrix(given: Given) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(given.data, tuple):
        return given.data
    X, y, _ = peers.as_numbers(given.read())
    return peers.as_matrix(X), y


def _lightgbm(given: Given, rounds: int, depth: int) -> Any:
    X, y, categories = peers.as_numbers(given.read())
    options = {"objective": "binary", "force_col_wise": rounds == 1}
    if y.max() > 1:
        options |= {"objective": "multiclass", "num_class": y.max() + 1}
    return peers.lightgbm(X, y, categories, X.column_names, rounds, depth, **options)


def tree(given: Given, is_tiny: bool) -> Calls:
    rivals = {"LightGBM": partial(_lightgbm, given, 1, 10)}
    if is_tiny:
        rivals["scikit-learn"] = lambda: DecisionTreeClassifier(max_depth=10).fit(*_matrix(given))
    return lambda: dtree.DecisionTreeClassifier(max_depth=10).fit(*_labelled(given)), rivals


def boosting(given: Given, is_tiny: bool) -> Calls:
    rivals = {"LightGBM": partial(_lightgbm, given, 100, 6)}
    return lambda: dtree.GradientBoostingClassifier(n_estimators=100).fit(*_labelled(given)), rivals


def forest(given: Given, is_tiny: bool) -> Calls:
    from sklearnex.ensemble import RandomForestClassifier

    def fit(kind: Any) -> Any:
        return kind(n_estimators=10, n_jobs=N_CORES).fit(*_matrix(given))

    rivals = {"intelex": partial(fit, RandomForestClassifier)}
    if is_tiny:
        rivals["scikit-learn"] = partial(fit, ensemble.RandomForestClassifier)
    return lambda: dtree.RandomForestClassifier(n_estimators=10, **PLAIN_FOREST).fit(
        *_labelled(given)
    ), rivals


def _fitted_pair(named: bool) -> tuple[Any, Any]:
    table = shapes.make("dense", 20_000, seed=1)
    X, y = peers.as_matrix(table)[:, :-1], table["y"].to_numpy()
    ours = dtree.DecisionTreeClassifier(max_depth=10).fit(*((table, "y") if named else (X, y)))
    return ours, DecisionTreeClassifier(max_depth=10).fit(X, y)


def predict(given: Given, is_tiny: bool) -> Calls:
    ours, theirs = _fitted_pair(not isinstance(given.data, tuple))
    rivals = {"scikit-learn": lambda: theirs.predict(_matrix(given)[0])}
    return lambda: np.asarray(ours.predict(_labelled(given)[0])), rivals


def evaluate(given: Given, is_tiny: bool) -> Calls:
    ours, theirs = _fitted_pair(not isinstance(given.data, tuple))

    def by_hand() -> None:
        X, y = _matrix(given)
        scores = theirs.predict_proba(X)[:, 1]
        metrics.confusion_matrix(y, scores > 0.5)
        metrics.roc_auc_score(y, scores)

    return lambda: ours.evaluate(*_labelled(given)), {"scikit-learn": by_hand}


_PEER_FIT = """
import sys, lightgbm, pyarrow.parquet as pq
table = pq.read_table(sys.argv[1])
data = lightgbm.Dataset(table.drop_columns("y"), table["y"].to_numpy())
options = dict(objective="binary", max_depth=10, num_leaves=1024, force_col_wise=True, verbose=-1)
lightgbm.train(options, data, 1).save_model(sys.argv[2])
"""
_PEER_PREDICT = """
import sys, pickle, numpy as np, pyarrow as pa, pyarrow.parquet as pq
table, model = pq.read_table(sys.argv[1]), pickle.load(open(sys.argv[2], "rb"))
X = np.array([column.to_numpy() for column in table.columns[:-1]]).T
shares = model.predict_proba(X)
pq.write_table(pa.table([shares.argmax(axis=1), *shares.T], ["y", "p0", "p1"]), sys.argv[3])
"""


def _commands(feature: Callable[..., Calls], given: Given) -> Calls:
    """Whole processes. The peer is the shortest script that does the same."""
    compileall.compile_dir(Path(dtree.__file__).parent, quiet=1)  # As pip did for the peers.
    data = given.data
    model, other, out = (data.parent / name for name in ("model", "other", "out"))

    def command(*words: Any) -> Callable[[], Any]:
        return partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)

    if feature is tree:
        rivals = {"LightGBM": command("-c", _PEER_FIT, data, other)}
        options = "--target", "y", "--max-depth", "10", "-o", model
        return command("-m", "dtree", "fit", data, *options), rivals
    ours, theirs = _fitted_pair(named=True)
    ours.save(model)
    other.write_bytes(pickle.dumps(theirs))
    rivals = {"scikit-learn": command("-c", _PEER_PREDICT, data, other, out)}
    return command("-m", "dtree", "predict", model, data, "-o", f"{out}.parquet"), rivals


JOBS = [
    *((tree, name) for name in INTERFACES | SHAPES),
    *((predict, name) for name in INTERFACES),
    *((evaluate, name) for name in ("parquet", "CSV", "Dask DataFrame", "pandas", "cluster")),
    (forest, "parquet"),
    (boosting, "parquet"),
]


def _best(call: Callable[[], Any], repeats: int) -> float:
    first = best_of(1, call)[0]
    return first if first > 30 else min(first, best_of(repeats - 1 if first < 0.5 else 1, call)[0])


def _time(feature: Any, name: str, n_rows: int, with_peers: bool) -> tuple[float, float, str]:
    """dtree's seconds, and the fastest peer's, with its name."""
    repeats = 15 if n_rows < 10**4 else 3
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "data")).mkdir()
        given = (INTERFACES | SHAPES)[name](shapes.make("dense", n_rows), data)
        n_values = n_rows * {"2,000 columns": 2000, "100 classes": 28 / 20}.get(name, 28)
        if name == "command line":
            ours, rivals = _commands(feature, given)
        else:
            ours, rivals = feature(given, n_values <= _FEW_VALUES)
        with workers() if name == "cluster" else nullcontext():
            seconds = _best(ours, repeats)
        times = [(_best(call, repeats), rival) for rival, call in rivals.items() if with_peers]
    return seconds, *min(times, default=(0.0, ""))


def compare(given: argparse.Namespace) -> Iterator[list[str]]:
    for feature, name in JOBS:
        if name in (given.inputs or [name]) and feature.__name__ in given.features:
            found = [_time(feature, name, n_rows, with_peers=True) for n_rows in given.rows]
            cells = [f"{a:.3g} s, **{b / a:.1f}x** {peer}" for a, b, peer in found]
            if given.rows[-1] >= _MANY_ROWS:
                tenth = _time(feature, name, given.rows[-1] // 10, with_peers=False)[0]
                cells.append(f"{found[-1][0] / tenth:.1f}x")
            yield [feature.__name__, name, *cells]


def main() -> None:
    features = list(dict.fromkeys(feature.__name__ for feature, _ in JOBS))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 10**7])
    parser.add_argument("--features", nargs="+", default=features, choices=features)
    parser.add_argument("--inputs", nargs="+", choices=list(INTERFACES | SHAPES))
    given = parser.parse_args()
    sizes = [f"{n_rows:,} rows" for n_rows in given.rows]
    sizes += ["against a tenth of the rows"] * (given.rows[-1] >= _MANY_ROWS)
    # Until it has freed a large block, glibc maps fresh pages for each of LightGBM's small fits.
    np.empty(31 * 2**20, np.uint8)
    print_table(["feature", "input", *sizes], compare(given))


if __name__ == "__main__":
    main()

"""Depth-6 boosting from parquet, against the peers at their default bins."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import peers, shapes
from benchmarks.harness import best_of, measure, print_table

ROWS = {"dense": 10**6, "mixed": 10**6, "wide": 100_000, "classes": 200_000, "regression": 10**6}
DEPTH, QUANTILE = 6, 0.9


class Case(NamedTuple):
    shape: str  # Or "quantile", which is "regression" with the pinball loss.
    n_rows: int
    rounds: int
    weighted: bool = False

    @property
    def table(self) -> str:
        return "regression" if self.shape == "quantile" else self.shape

    def folder(self) -> Path:
        """With weights, the files have a first column `w`, which is drawn from an exponential."""
        plain = shapes.parquet(self.table, self.n_rows)
        if not self.weighted:
            return plain
        folder, rng = plain.with_name(f"{plain.name}-weighted"), np.random.default_rng(0)
        if not (folder / "_SUCCESS").exists():
            folder.mkdir(exist_ok=True)
            for path in sorted(plain.glob("*.parquet")):
                table = pq.read_table(path)
                weights = pa.array(rng.standard_exponential(len(table), np.float32))
                pq.write_table(table.add_column(0, "w", weights), folder / path.name)
            (folder / "_SUCCESS").touch()
        return folder

    def read(self) -> tuple[pa.Table, np.ndarray, list[str], np.ndarray | None]:
        X, y, categories = peers.read_numbers(self.folder())
        if self.weighted:
            return X.drop_columns("w"), y, categories, X["w"].to_numpy()
        return X, y, categories, None


class Fitted(NamedTuple):
    model: Any
    in_rounds: float  # Seconds, once the rows are read and binned.


@contextmanager
def timing(owner: Any, name: str) -> Iterator[list[float]]:
    """The seconds of each call of a function."""
    function, seconds = getattr(owner, name), []

    def timed(*args: Any, **options: Any) -> Any:
        started, result = time.perf_counter(), function(*args, **options)
        seconds.append(time.perf_counter() - started)
        return result

    with mock.patch.object(owner, name, timed):
        yield seconds


def fit_dtree(case: Case) -> Fitted:
    from dtree.estimators import boosting

    options: dict[str, Any] = {"n_estimators": case.rounds, "max_depth": DEPTH, "verbose": False}
    if case.shape == "quantile":
        options |= {"loss": "quantile", "quantile": QUANTILE}
    is_number = case.table == "regression"
    kind = boosting.GradientBoostingRegressor if is_number else boosting.GradientBoostingClassifier
    with timing(boosting, "boost") as seconds:
        model = kind(**options).fit(case.folder(), "y", "w" if case.weighted else None)
    return Fitted(model, sum(seconds))


def fit_lightgbm(case: Case, **options: Any) -> Fitted:
    import lightgbm

    X, y, categories, weights = case.read()
    options |= {"lambda_l2": 1} | {
        "regression": {"objective": "regression"},
        "quantile": {"objective": "quantile", "alpha": QUANTILE},
        "classes": {"objective": "multiclass", "num_class": 10},
    }.get(case.shape, {"objective": "binary"})
    with timing(lightgbm.Booster, "update") as seconds:
        given = X, y, categories, X.column_names, case.rounds, DEPTH
        model = peers.lightgbm(*given, weights=weights, **options)
    return Fitted(model, sum(seconds))


def fit_quantized(case: Case) -> Fitted:
    return fit_lightgbm(case, use_quantized_grad=True)


def fit_xgboost(case: Case) -> Fitted:
    import xgboost

    X, y, categories, weights = case.read()
    options: dict[str, Any] = {
        "regression": {"objective": "reg:squarederror"},
        "quantile": {"objective": "reg:quantileerror", "quantile_alpha": QUANTILE},
        "classes": {"objective": "multi:softprob", "num_class": 10},
    }.get(case.shape, {"objective": "binary:logistic"})
    with timing(xgboost.Booster, "update") as seconds:
        given = peers.as_matrix(X), y, categories, X.column_names, case.rounds, DEPTH
        model = peers.xgboost(*given, weights=weights, eta=0.1, **options)
    return Fitted(model, sum(seconds))


def held_out_loss(model: Any, case: Case) -> float:
    """The log loss, the mean squared error or the pinball loss."""
    table = shapes.held_out(case.table, 100_000)
    y = table["y"].to_numpy()
    if type(model).__module__.startswith("dtree"):
        found = getattr(model, "predict_proba", model.predict)(table)
    else:
        found = peers.predict(model, table)
    if case.shape == "quantile":
        return float(np.maximum(QUANTILE * (y - found), (QUANTILE - 1) * (y - found)).mean())
    if case.shape == "regression":
        return float(np.mean((found - y) ** 2))
    found = found if found.ndim == 2 else np.stack([1 - found, found], axis=1)
    return float(-np.log(found[np.arange(len(y)), y]).mean())


def _judge(fitted: Fitted, case: Case) -> tuple[float, float]:
    return fitted.in_rounds, held_out_loss(fitted.model, case)


CONTENDERS: dict[str, Callable[[Case], Fitted]] = {
    "LightGBM": fit_lightgbm,
    "XGBoost": fit_xgboost,
    "quantized": fit_quantized,
    "dtree": fit_dtree,
}


def compare(case: Case, programs: Sequence[str]) -> Iterator[list[str]]:
    small = case._replace(n_rows=20_000, rounds=2)
    for own in case, small:
        own.folder()
    found = {
        name: measure(CONTENDERS[name], case, warm_up=[small], score=_judge) for name in programs
    }
    title, ours = f"{case.shape}{', weighted' * case.weighted}, {case.n_rows:,}", found["dtree"]
    for name, measured in found.items():
        seconds, (in_rounds, loss) = measured.seconds, measured.score
        ratios = (
            "" if name == "dtree" else f"{own / base:.1f}x"
            for own, base in ((seconds, ours.seconds), (in_rounds, ours.score[0]))
        )
        yield [
            title,
            name,
            f"{seconds:.2f}",
            next(ratios),
            f"{in_rounds:.2f}",
            *ratios,
            f"{loss:.4f}",
        ]


def small_row(case: Case) -> list[str]:
    """The best of three, in one process."""
    case.folder()
    plain, quantized, ours = (
        best_of(3, fit, case)[0] for fit in (fit_lightgbm, fit_quantized, fit_dtree)
    )
    times = (f"{1000 * own:.0f}" for own in (plain, quantized, ours))
    return [case.shape, f"{case.n_rows:,}", *times, f"{plain / ours:.1f}x, {quantized / ours:.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=list(ROWS), choices=[*ROWS, "quantile"])
    parser.add_argument("--peers", nargs="*", default=list(CONTENDERS)[:-1], choices=CONTENDERS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--weighted", action="store_true")
    parser.add_argument("--small", nargs="+", type=int, help="time these numbers of rows instead")
    given = parser.parse_args()
    if given.small:
        cases = [
            Case(s, n, given.rounds, given.weighted) for s in given.shapes for n in given.small
        ]
        header = ["shape", "rows", "LightGBM, ms", "quantized, ms", "dtree, ms", "lead"]
        return print_table(header, map(small_row, cases))
    cases = [
        Case(shape, int(given.scale * ROWS.get(shape, 10**6)), given.rounds, given.weighted)
        for shape in given.shapes
    ]
    print_table(
        ["shape, rows", "program", "seconds", "ratio", "in rounds", "ratio", "held-out loss"],
        (row for case in cases for row in compare(case, [*given.peers, "dtree"])),
    )


if __name__ == "__main__":
    main()

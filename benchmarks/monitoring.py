"""What keeping the totals for `monitor` adds to a fit: `python -m benchmarks.monitoring`."""

import time
from typing import Any
from unittest import mock

import dtree
from dtree.datasets import make_loans
from dtree.estimators.methods.totals import training_totals


def share_of_fit(model: Any, table: Any) -> tuple[float, float]:
    """The CPU seconds of the totals, and of the whole fit."""
    spent = []

    def timed(*arguments: Any) -> Any:
        start = time.process_time()
        totals = training_totals(*arguments)
        spent.append(time.process_time() - start)
        return totals

    with mock.patch("dtree.estimators.base.training_totals", timed):
        start = time.process_time()
        model.fit(table, "status")
        return spent[0], time.process_time() - start


def main() -> None:
    models = [
        dtree.DecisionTreeClassifier(max_depth=6, n_jobs=1),
        dtree.DecisionTreeClassifier(n_jobs=1),
        dtree.RandomForestClassifier(n_estimators=30, n_jobs=1),
        dtree.GradientBoostingClassifier(n_estimators=100, n_jobs=1),
    ]
    for model in models:
        model.fit(make_loans(2000), "status")  # Loads the kernels.
        for n_rows in (2000, 200_000):
            totals, fit = share_of_fit(model, make_loans(n_rows))
            print(f"{model!r}, {n_rows:,} rows: {totals:.4f} s of {fit:.3f} s, {totals / fit:.1%}")


if __name__ == "__main__":
    main()

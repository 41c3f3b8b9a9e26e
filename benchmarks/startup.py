"""First impressions: compiling, the command line, and a small fit."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.harness import best_of, print_table
from dtree.datasets import make_loans

FIRST_USE = """
import dtree, pandas
model = dtree.{}().fit({path!r}, "status")
model.predict(pandas.read_parquet({path!r}))
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large, model = (
            str(Path(folder, name)) for name in ("small.parquet", "large.parquet", "m")
        )
        pq.write_table(make_loans(1309), small)
        pq.write_table(make_loans(200_000), large)

        def python(cache: str, *arguments: str) -> None:
            settings = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, cache))}
            command = [sys.executable, *arguments]
            subprocess.run(command, env=settings, check=True, capture_output=True)

        def use(kind: str, path: str) -> None:
            python(kind, "-c", FIRST_USE.format(f"{kind}Classifier", path=path))

        fit = "-m", "dtree", "fit", small, "--target", "status", "-o", model
        timings = {
            "first ever fit and predict, 1,309 rows": best_of(1, use, "DecisionTree", small),
            "then the first on 200,000 rows": best_of(1, use, "DecisionTree", large),
            "first ever, with a forest": best_of(1, use, "RandomForest", small),
            "first ever, with boosting": best_of(1, use, "GradientBoosting", small),
            "`dtree fit`, 1,309 rows": best_of(3, python, "DecisionTree", *fit),
            "`dtree --help`": best_of(3, python, "", "-m", "dtree", "--help"),
        }
    print_table(
        ["step", "seconds"], ([name, f"{seconds:.2f}"] for name, (seconds, _) in timings.items())
    )


if __name__ == "__main__":
    main()

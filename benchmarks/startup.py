"""First impressions: compiling, the command line, and a small fit."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

import dtree
from benchmarks.harness import best_of, print_table
from dtree.datasets import make_loans


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large, model = (
            str(Path(folder, name)) for name in ("small.parquet", "large.parquet", "m")
        )
        pq.write_table(make_loans(1309), small)
        pq.write_table(make_loans(200_000), large)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "kernels"))}

        def run(*arguments: str) -> None:
            command = [sys.executable, "-m", "dtree", *arguments]
            subprocess.run(command, env=environment, check=True, capture_output=True)

        def fit(path: str) -> None:
            run("fit", path, "--target", "status", "--max-depth", "10", "-o", model)

        timings = {
            "first ever `dtree fit`, 1,309 rows": best_of(1, fit, small),
            "then the first on 200,000 rows": best_of(1, fit, large),
            "`dtree fit`, 1,309 rows": best_of(3, fit, small),
            "`dtree --help`": best_of(3, run, "--help"),
            "a repeat fit in one process, 1,309 rows": best_of(
                9, dtree.DecisionTreeClassifier(max_depth=10).fit, small, "status"
            ),
        }
    print_table(
        ["step", "seconds"], ([name, f"{seconds:.3f}"] for name, (seconds, _) in timings.items())
    )


if __name__ == "__main__":
    main()

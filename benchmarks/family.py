"""C4.5 against Weka's J48, absolute error against scikit-learn, and four-way logworth against Gini.

python -m benchmarks.family [c45] [absolute] [logworth] [--rows N] [--limit SECONDS]

A peer that is still fitting at the limit is stopped, and its ratio is a lower bound.
"""

import argparse
import multiprocessing
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq

import dtree
from benchmarks import shapes
from benchmarks.harness import N_CORES, measure, print_table

WEKA = "/usr/share/java/weka.jar"
HEADER = ["contender", "seconds", "ratio", "leaves", "held-out error"]
WARM_UP_ROWS = 120_000
DEPTH = 10


def fit(kind, options, path):
    return getattr(dtree, kind)(**options).fit(path, "y")


def judge(model, kind, options, path):
    rows = shapes.held_out(path.name.split("-")[0])
    found, y = model.predict(rows), rows["y"].to_numpy()
    error = np.abs(found - y) if kind.endswith("Regressor") else found != y
    return model.get_n_leaves(), f"{error.mean():.4f}"


def ours(shape, n_rows, kind, repeats=3, **options):
    path, warm_up = shapes.parquet(shape, n_rows), shapes.parquet(shape, WARM_UP_ROWS)
    arguments = kind, options
    return measure(
        fit, *arguments, path, warm_up=(*arguments, warm_up), repeats=repeats, score=judge
    )


def peer_row(name, seconds, limit, own, score=("", "")):
    if seconds is None:
        return name, f"over {limit:.0f}", f"over {limit / own.seconds:.1f}", "", ""
    return name, f"{seconds:.1f}", f"{seconds / own.seconds:.1f}", *score


def time_j48(path, limit):
    """Weka's own time to build the tree, or None if it takes longer than the limit.

    A first run, of a classifier that does nothing, finds how long starting and reading take.
    """
    table = pq.read_table(path)
    header = "".join(f"@attribute {name} numeric\n" for name in table.column_names[:-1])
    with tempfile.TemporaryDirectory() as folder:
        train, test = Path(folder, "train.arff"), Path(folder, "test.arff")
        for file, rows in ((train, table), (test, table[:10])):
            with file.open("wb") as stream:
                stream.write(f"@relation rows\n{header}@attribute y {{0,1}}\n@data\n".encode())
                pyarrow.csv.write_csv(rows, stream, pyarrow.csv.WriteOptions(include_header=False))

        def run(classifier, timeout=None):
            command = ["java", "-XX:MaxRAMPercentage=60", "-Xss64m", "-cp", WEKA]
            command += [f"weka.classifiers.{classifier}", "-t", train, "-T", test, "-v"]
            return subprocess.run(command, capture_output=True, check=True, timeout=timeout).stdout

        started = time.perf_counter()
        run("rules.ZeroR")
        reading = time.perf_counter() - started
        try:
            run("trees.J48", limit + reading)
        except subprocess.TimeoutExpired:
            return None
        return time.perf_counter() - started - 2 * reading


def c45(n_rows, limit):
    own = ours("dense", n_rows, "C45Classifier", repeats=1)
    yield "dtree C4.5", f"{own.seconds:.2f}", "1", *own.score
    yield peer_row("Weka J48", time_j48(shapes.parquet("dense", n_rows), limit), limit, own)


def fit_scikit_learn(path, pipe):
    from sklearn.tree import DecisionTreeRegressor

    frame = pq.read_table(path).to_pandas()
    y, model = frame.pop("y"), DecisionTreeRegressor(criterion="absolute_error", max_depth=DEPTH)
    pipe.send("started")
    started = time.perf_counter()
    model.fit(frame, y)
    pipe.send(time.perf_counter() - started)
    rows = shapes.held_out("regression").to_pandas()
    y = rows.pop("y")
    pipe.send((model.get_n_leaves(), f"{np.abs(model.predict(rows) - y).mean():.4f}"))


def absolute(n_rows, limit):
    options = {"criterion": "absolute_error", "max_depth": DEPTH}
    own = ours("regression", n_rows, "DecisionTreeRegressor", repeats=1, **options)
    yield "dtree absolute error", f"{own.seconds:.2f}", "1", *own.score
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    peer = context.Process(
        target=fit_scikit_learn, args=(shapes.parquet("regression", n_rows), there)
    )
    peer.start()
    there.close()
    here.recv()
    seconds, score = (here.recv(), here.recv()) if here.poll(limit) else (None, None)
    peer.kill()
    peer.join()
    yield peer_row("scikit-learn", seconds, limit, own, score)


def logworth(n_rows, limit):
    kind = "DecisionTreeClassifier"
    wide = ours("dense", n_rows, kind, criterion="logworth", max_branches=4, max_depth=10)
    gini = ours("dense", n_rows, kind, max_depth=None, max_leaf_nodes=wide.score[0])
    for name, found in (("four-way logworth", wide), ("Gini, as many leaves", gini)):
        yield name, f"{found.seconds:.2f}", f"{found.seconds / gini.seconds:.2f}", *found.score


def main():
    jobs = {job.__name__: job for job in (c45, absolute, logworth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(jobs))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--limit", type=float, default=3600)
    given = parser.parse_args()
    print(f"{given.rows:,} rows, {N_CORES} cores\n")
    for name in given.jobs:
        print_table(HEADER, jobs[name](given.rows, given.limit))


if __name__ == "__main__":
    main()

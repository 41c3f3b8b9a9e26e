"""Ctrl-C and forks."""

import multiprocessing
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_tree

import dtree
from dtree.data.store import Stored
from dtree.datasets import make_loans
from dtree.engine.runner import ThreadRunner

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and fork")

# Like a kernel, the hash lets go of the GIL and heeds no signal. It would take minutes.
ENDLESS = """
import hashlib, os, signal, sys
from dtree.engine.runner import ThreadRunner

def work():
    os.write(1, b"begun\\n")
    hashlib.pbkdf2_hmac("sha256", b"", b"", 10**9)

signal.signal(signal.SIGINT, signal.default_int_handler)
runner = ThreadRunner(int(sys.argv[1]))
runner.wait([runner.submit(work) for _ in range(int(sys.argv[2]))])
"""


@pytest.mark.parametrize(("n_threads", "n_tasks"), [(1, 1), (1, 3), (2, 5)])
def test_ctrl_c_ends_the_process_while_tasks_run(n_threads, n_tasks):
    command = [sys.executable, "-c", ENDLESS, str(n_threads), str(n_tasks)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout.readline() == b"begun\n"
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert process.wait(10) == -signal.SIGINT
        finally:
            process.kill()


def test_after_a_failure_waiting_tasks_are_dropped_and_running_ones_block_nothing():
    runner, gate, begun = ThreadRunner(2), threading.Event(), []

    def work(number):
        begun.append(number)
        if number == begun[0]:
            return gate.wait(20)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runner.wait([runner.submit(work, number) for number in range(10)])
    pair = threading.Barrier(2)
    assert sorted(runner.gather([runner.submit(pair.wait, 10) for _ in range(2)])) == [0, 1]
    gate.set()
    time.sleep(0.1)
    assert len(begun) == 2


def in_a_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("with_client", [False, True])
def test_a_forked_child_fits_and_predicts(tmp_path, request, with_client):
    pq.write_table(make_loans(30_000), path := tmp_path / "loans.parquet")

    def fit():
        return dtree.DecisionTreeClassifier(max_depth=3, n_jobs=2).fit(path, "status")

    def predict(model):
        return model.predict(path).compute(scheduler="threads")

    def again():
        assert_same_tree(own := fit(), model)
        assert predict(own).equals(predicted)

    predicted = predict(model := fit())
    if with_client:
        request.getfixturevalue("client")
    in_a_fork(again)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_write_over_spilled_rows():
    kept, freed = (Stored([np.full(100, 7)], budget=0) for _ in range(2))

    def reuse():
        nonlocal freed
        freed = None
        Stored([np.zeros(100, int)], budget=0)

    in_a_fork(reuse)
    assert (kept.arrays()[0] == 7).all() and (freed.arrays()[0] == 7).all()

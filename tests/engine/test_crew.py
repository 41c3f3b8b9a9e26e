import numpy as np
import pytest

from dtree.engine.crew import LEADER, Crew, finish_item, open_step, take_item
from dtree.engine.runner import ThreadRunner
from dtree.native.jit import kernel


@kernel
def tick(crew, thread, sizes, step, marks, pause):
    """Each item adds to its mark the first mark of the step before."""
    if thread == LEADER:
        step[0] = 1
        open_step(crew, sizes[1])
    while True:
        item = take_item(crew, thread)
        if item < 0:
            return
        for _ in range(pause * (item == 0)):
            marks[step[0], -1] = np.sqrt(marks[step[0], -1] + 2)
        marks[step[0], item] += marks[step[0] - 1, 0] + 1
        if finish_item(crew):
            step[0] += 1
            open_step(crew, sizes[step[0]])


@pytest.mark.parametrize("pause", [0, 30_000])  # Long enough for the others to fall asleep.
@pytest.mark.parametrize(("n_threads", "n_running"), [(1, 1), (2, 2), (9, 9), (9, 2), (3, 1)])
def test_each_item_is_done_once_and_after_the_step_before(n_threads, n_running, pause):
    sizes = np.append(np.random.default_rng(0).integers(1, 12, 60), 0)
    crew, step, marks = Crew(n_threads), np.zeros(1, int), np.zeros((len(sizes), 13))
    expected = np.arange(len(sizes))[:, None] * (np.arange(12) < sizes[:, None])

    def work(thread):
        tick(crew, thread, sizes, step, marks, pause)

    def lead():
        for _ in range(10):
            marks[:] = 0
            work(LEADER)
            np.testing.assert_array_equal(marks[:, :-1], expected)
        return "led"

    runner = ThreadRunner(n_running)
    assert runner.gather([runner.submit(crew.run, lead, work)]) == ["led"]

import gc
import time
import weakref

from distributed import Client
from helpers import local_cluster

from dtree.engine import keeping
from dtree.engine.cluster import ClusterRunner
from dtree.engine.keeping import Kept


def grow(values):
    values.append(len(values))
    return list(values)


def test_a_turn_is_taken_once_and_in_order():
    kept = Kept([0])
    assert kept.use(1, grow) is None
    assert kept.use(0, grow) == [0, 1]
    assert kept.use(0, grow) is None
    assert kept.use(1, grow) == [0, 1, 2]


def test_a_value_outlasts_spilling_but_not_its_task():
    with (
        local_cluster(n_workers=1, processes=False, protocol="tcp") as cluster,
        Client(cluster) as client,
    ):
        runner, (worker,) = ClusterRunner(client), cluster.workers.values()
        kept = runner.submit(Kept, [0])
        runner.wait([kept])
        original = weakref.ref(worker.data[kept.key])
        value = weakref.ref(keeping._by_token[original()._token])
        client.run(lambda dask_worker: dask_worker.data.evict())
        gc.collect()
        assert original() is None
        assert runner.gather([runner.submit(Kept.use, kept, 0, grow)]) == [[0, 1]]
        kept.release()
        deadline = time.monotonic() + 10
        while value() is not None and time.monotonic() < deadline:
            time.sleep(0.01)
        assert value() is None

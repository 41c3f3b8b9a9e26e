import json
import os
from pathlib import Path

import dask
import pyarrow.parquet as pq
import pytest
from browsers import browser, opened  # noqa: F401

# The tests' files are small, and a test that has a client means to use it. So do its subprocesses.
os.environ["DASK_DTREE__LOCAL_ROWS"] = "0"
dask.config.set({"dtree.local-rows": 0})


@pytest.fixture(scope="session")
def reference():
    """Loads a case that another program fitted: `case, table = reference("sklearn_wine_gini")`."""
    folder = os.environ.get("DTREE_REFERENCE_DIR")
    if not folder:
        pytest.skip("DTREE_REFERENCE_DIR does not name the folder of reference cases")

    def load(name):
        case = json.loads(Path(folder, "cases", f"{name}.json").read_text())
        return case, pq.read_table(Path(folder, "data", f"{Path(case['dataset']).stem}.parquet"))

    return load


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes. Use the `client` fixture to run on them."""
    from helpers import local_cluster

    with local_cluster(n_workers=2) as running:
        yield running


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as connected:
        yield connected

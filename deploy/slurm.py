"""Fits a tree on SLURM, with dask-jobqueue. Run it on a node that can submit jobs:

    python deploy/slurm.py /shared/loans status loans.dtree

The data and this Python environment must be on a filesystem that the compute nodes share.
"""

import sys
from typing import Any

from dask_jobqueue import SLURMCluster
from distributed import Client

import dtree


def make_cluster(**overrides: Any) -> SLURMCluster:
    settings = {
        "cores": 16,
        "processes": 1,  # The kernels release the GIL, so threads are enough.
        "memory": "32GiB",
        "walltime": "02:00:00",
        "local_directory": "${TMPDIR:-/tmp}",  # The node's own disk, for what does not fit.
        "security": True,  # TLS with throwaway certificates, since others share the network.
        "shared_temp_directory": ".",
        "scheduler_options": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    return SLURMCluster(**settings | overrides)


def fit(cluster: SLURMCluster, data: str, target: str, output: str) -> None:
    with Client(cluster) as client:
        client.wait_for_workers(1)  # The others join as their jobs start.
        dtree.DecisionTreeClassifier(verbose=True).fit(data, target).save(output)


if __name__ == "__main__":
    with make_cluster() as cluster:
        cluster.scale(jobs=4)
        fit(cluster, *sys.argv[1:])

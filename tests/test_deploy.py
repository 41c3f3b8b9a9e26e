"""The commands in deploy/, run as real processes on loopback."""

import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import sysconfig
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from click.testing import CliRunner
from distributed import Client
from helpers import assert_same_tree, local_cluster
from processes import free_port, running, wait_for_port

import dtree
from dtree.cli import main
from dtree.datasets import make_loans

DEPLOY = Path(__file__).parent.parent / "deploy"
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address"]


def manifest(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def compose_commands():
    services = manifest("compose.yaml")["services"]
    return [services[name]["command"] for name in ("scheduler", "worker", "fit")]


def operator_commands():
    job = manifest("job.yaml")["spec"]
    pods = job["cluster"]["spec"]["scheduler"], job["cluster"]["spec"]["worker"], job["job"]
    return [pod["spec"]["containers"][0]["args"] for pod in pods]


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(make_loans(2000), path := tmp_path / "loans.parquet")
    return path


def test_the_files_agree():
    standing, job = manifest("cluster.yaml"), manifest("job.yaml")
    for whole, spec in [(standing, standing["spec"]), (job, job["spec"]["cluster"]["spec"])]:
        selector = spec["scheduler"]["service"].pop("selector")
        assert selector["dask.org/cluster-name"] == whole["metadata"]["name"]
    assert standing["spec"] == job["spec"]["cluster"]["spec"]
    for name in ("Dockerfile", "compose.yaml", "cluster.yaml", "job.yaml"):
        tags = re.findall(r"dtree:(\d[\w.]*)", (DEPLOY / name).read_text())
        assert set(tags) == {dtree.__version__}
    for service in manifest("compose.yaml")["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


@pytest.mark.parametrize(
    ("commands", "scheme"), [(compose_commands, "tls"), (operator_commands, "tcp")]
)
def test_the_commands_fit_the_model_of_threads(data, tmp_path, commands, scheme):
    port, http_port = free_port(), free_port()
    address = f"{scheme}://127.0.0.1:{port}"
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    if commands is operator_commands:
        environment["DASK_SCHEDULER_ADDRESS"] = address
    if scheme == "tls":
        if not shutil.which("openssl"):
            pytest.skip("openssl is not installed")
        subprocess.run([DEPLOY / "make_certificates.sh", "keys"], check=True)
        config = (DEPLOY / "tls.yaml").read_text().replace("/etc/dtree/tls", f"{tmp_path}/keys")
        (tmp_path / "tls.yaml").write_text(config)
        environment["DASK_CONFIG"] = str(tmp_path / "tls.yaml")

    def here(command):
        line = re.sub(
            r"tcp://scheduler:8786|\$\(DASK_SCHEDULER_ADDRESS\)", address, " ".join(command)
        )
        line = re.sub(r"s3://\S+", data.name, re.sub("/data/|/models/", "", line))
        return [sys.executable, "-m", *line.replace("$(DASK_WORKER_NAME)", "first").split()]

    scheduler, worker, fit = map(here, commands())
    scheduler += ["--port", str(port), *LOOPBACK, f"127.0.0.1:{http_port}"]
    with (
        running(scheduler, env=environment) as process,
        running([*worker, *LOOPBACK, "127.0.0.1:0"], env=environment),
    ):
        wait_for_port(port, process)
        subprocess.run(fit, env=environment, check=True, timeout=300)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"http://127.0.0.1:{http_port}/health").status == 200
        if scheme == "tls":
            with pytest.raises(OSError):
                Client(f"tcp://127.0.0.1:{port}", timeout=1)
    CliRunner().invoke(main, ["fit", data.name, "--target=status", "--output=threads"])
    assert_same_tree(dtree.load("threads"), dtree.load("loans.dtree"))


def test_the_slurm_job_script_starts_a_worker(data, tmp_path):
    example = runpy.run_path(str(DEPLOY / "slurm.py"))
    with ExitStack() as stack:
        cluster = stack.enter_context(
            example["make_cluster"](
                cores=1,
                memory="2GiB",
                worker_extra_args=[*LOOPBACK, "127.0.0.1:0"],
                scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
            )
        )
        script = cluster.job_script()
        assert "#SBATCH --cpus-per-task=1" in script and "tls://127.0.0.1" in script
        job = stack.enter_context(running(["bash", "-c", script], start_new_session=True))
        stack.callback(os.killpg, job.pid, signal.SIGKILL)
        example["fit"](cluster, str(data), "status", "model")
    assert_same_tree(dtree.DecisionTreeClassifier().fit(data, "status"), dtree.load("model"))


@pytest.mark.parametrize(("version", "found"), [(None, "no dtree"), ("0.0.1", r"dtree 0\.0\.1")])
def test_a_worker_without_this_version_is_named(data, tmp_path, version, found):
    (packages := tmp_path / "packages").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "dtree" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    if version:
        (packages / "dtree.py").write_text(f"__version__ = {version!r}")
    with local_cluster(n_workers=0) as cluster, Client(cluster):
        worker = [sys.executable, "-S", "-m", "dask", "worker", cluster.scheduler_address]
        worker += ["--no-nanny", "--no-dashboard", *LOOPBACK, "127.0.0.1:0"]
        with (
            running(worker, env=os.environ | {"PYTHONPATH": str(packages)}),
            pytest.raises(RuntimeError, match=f"Worker tcp://127.0.0.1:.* has {found}, but"),
        ):
            dtree.DecisionTreeClassifier().fit(data, "status")

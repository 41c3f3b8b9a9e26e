"""Object storage, against an S3 server on loopback. The credentials are dummies."""

import io
import json
import logging
import os
import subprocess
import sys
import traceback
import zipfile
from pathlib import Path
from urllib.parse import unquote

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from click.testing import CliRunner
from deltalake import DeltaTable, write_deltalake
from distributed import Client
from helpers import assert_same_tree, local_cluster
from processes import free_port, running, wait_for_port

import dtree
from dtree.cli import main
from dtree.datasets import make_loans

KEY, SECRET = "DUMMYKEYID", "dummy/secret+value"
LOANS = make_loans(3000).drop_columns("grade")


@pytest.fixture(scope="module")
def options():
    port = free_port()
    server = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        with running(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            wait_for_port(port, process)
            yield {
                "key": KEY,
                "secret": SECRET,
                "endpoint_url": f"http://127.0.0.1:{port}",
                "client_kwargs": {"region_name": "eu-west-1"},
            }


@pytest.fixture(scope="module")
def s3(options):
    s3 = fsspec.filesystem("s3", skip_instance_cache=True, **options)
    s3.mkdir("lake")
    for i in range(3):
        with s3.open(f"lake/loans/{i}.parquet", "wb") as stream:
            pq.write_table(LOANS[1000 * i :][:1000], stream, row_group_size=400)
    s3.pipe("lake/loans/_SUCCESS", b"")
    s3.pipe("lake/loans.csv", LOANS.to_pandas().to_csv(index=False).encode())
    return s3


def fit(data, options=None):
    return dtree.DecisionTreeClassifier(max_depth=4).fit(data, "status", storage_options=options)


def command(line, options):
    environment = {"DTREE_STORAGE_OPTIONS": json.dumps(options)}
    return CliRunner().invoke(main, line.split(), env=environment, catch_exceptions=False)


def assert_no_credentials(text):
    assert KEY not in text and SECRET not in unquote(text) and "Signature" not in text


def failure(function, *args):
    with pytest.raises((OSError, ValueError)) as caught:
        function(*args)
    assert_no_credentials("".join(traceback.format_exception(caught.value)))
    return str(caught.value)


def test_folders_globs_and_signed_urls(s3, options, tmp_path):
    expected = fit(LOANS)
    signed = [s3.url(f"lake/loans/{i}.parquet") for i in range(3)]
    for data, given in [
        ("s3://lake/loans", options),
        ("s3://lake/*/*.parquet", options),
        (signed, None),
    ]:
        model = fit(data, given)
        assert_same_tree(expected, model)
        predicted = model.predict(data, storage_options=given).compute()
        assert list(predicted) == list(expected.predict(LOANS))
        model.save(tmp_path / "model")
        assert_no_credentials(zipfile.ZipFile(tmp_path / "model").read("model.json").decode())


def test_csv(s3, options, tmp_path, monkeypatch):
    s3.get("lake/loans.csv", str(tmp_path / "loans.csv"))
    expected = fit(tmp_path / "loans.csv")
    monkeypatch.setattr("dtree.data.csv.layout.SPAN_BYTES", 50_000)
    assert_same_tree(expected, fit("s3://lake/loans.csv", options))
    s3.pipe("lake/loans.csv.zst", pa.compress(s3.cat("lake/loans.csv"), "zstd", asbytes=True))
    assert_same_tree(expected, fit("s3://lake/loans.csv.zst", options))


def test_a_second_fit_sees_new_files(s3, options):
    for i in range(2):
        s3.copy(f"lake/loans/{i}.parquet", f"lake/growing/{i}.parquet")
        assert fit("s3://lake/growing", options).tree_.rows[0] == 1000 * (i + 1)


def test_predictions_appear_whole_or_not_at_all(s3, options, tmp_path):
    fit(LOANS).save(model := tmp_path / "model")
    assert command(f"predict {model} s3://lake/loans -o s3://lake/out", options).exit_code == 0
    written = s3.cat("lake/out")
    assert list(pd.read_parquet(io.BytesIO(written))["prediction"]) == list(
        fit(LOANS).predict(LOANS)
    )
    refused = command(f"predict {model} s3://lake/loans -o s3://lake/loans/0.parquet", options)
    assert "is an input" in refused.output
    LOANS.to_pandas().assign(credit_score="high").to_parquet(bad := tmp_path / "bad.parquet")
    failed = command(f"predict {model} s3://lake/loans {bad} -o s3://lake/out", options)
    assert "'credit_score' in" in failed.output
    assert s3.cat("lake/out") == written


def test_errors_hold_no_credentials(s3, options):
    assert "no data file at s3://lake/absent" in failure(fit, "s3://lake/absent", options)
    assert "lake/loans" in failure(fit, f"s3://{KEY}:{SECRET}@lake/loans", options)
    s3.pipe("lake/broken.parquet", b"not parquet")
    for name in ("broken.parquet", "absent.parquet"):
        assert name in failure(fit, s3.url(f"lake/{name}"))
    checking = options["endpoint_url"] + "/moto-api/reset-auth"
    requests.post(checking, data=b"0", timeout=10).raise_for_status()
    try:
        refused = command("fit s3://lake/loans -t status -o model", options)
    finally:
        requests.post(checking, data=b"inf", timeout=10).raise_for_status()
    assert refused.output.startswith("Error: Cannot reach s3://lake/loans")
    assert_no_credentials(refused.output)


def test_a_cluster_logs_no_credentials(s3, options, capfd):
    s3.copy("lake/loans/0.parquet", "lake/gone.parquet")
    with (
        local_cluster(n_workers=1, silence_logs=logging.INFO) as cluster,
        Client(cluster) as client,
    ):
        model = fit("s3://lake/loans", options)
        assert_same_tree(fit(LOANS), model)
        lazy = [
            model.predict("s3://lake/gone.parquet", storage_options=options),
            model.predict(s3.url("lake/gone.parquet")),
        ]
        s3.rm("lake/gone.parquet")
        for predictions in lazy:
            assert "gone.parquet" in failure(predictions.compute)
        logs = str([client.get_worker_logs(), client.get_scheduler_logs(), client.get_events()])
    assert "gone.parquet" in logs
    assert_no_credentials(logs + "".join(capfd.readouterr()))


def test_folder_markers_are_skipped_and_requests_are_few(s3, options, monkeypatch):
    for key in ("marked/", "marked/empty/"):
        s3.call_s3("put_object", Bucket="lake", Key=key, Body=b"")
    for i in range(20):
        pq.write_table(LOANS[:10], stream := io.BytesIO())
        s3.pipe(f"lake/marked/{i}.parquet", stream.getvalue())
    calls, call = [], type(s3)._call_s3
    monkeypatch.setattr(type(s3), "_call_s3", lambda *a, **k: calls.append(a[1]) or call(*a, **k))
    for path in ("marked", "marked/", "marked/*"):
        calls.clear()
        assert fit(f"s3://lake/{path}", options).tree_.rows[0] == 200
        assert calls.count("get_object") == 40 and len(calls) < 60


def test_a_delta_table_has_its_live_rows(s3, options, tmp_path):
    names = []
    for _ in range(2):
        write_deltalake(tmp_path, LOANS[:1000], mode="overwrite")
        names += [Path(uri).name for uri in DeltaTable(tmp_path).file_uris()]
    s3.put(f"{tmp_path}/", "lake/delta", recursive=True)
    for path in ("delta", "delta/*", f"delta/{names[1]}"):
        assert fit(f"s3://lake/{path}", options).tree_.rows[0] == 1000
    assert "Delta" in failure(fit, f"s3://lake/delta/{names[0]}", options)

"""Runs exported Python and PMML, with no part of dtree."""

import datetime
import pickle
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa
import pytest

_DRIVER = """
import pickle, sys
source, rows = pickle.load(sys.stdin.buffer)
exec(source, model := {})
names = [name for name in ("predict", "predict_proba", "apply") if name in model]
pickle.dump({name: list(map(model[name], rows)) for name in names}, sys.stdout.buffer)
"""


def plain_rows(table):
    """With the standard library's types alone."""
    kinds = [pa.timestamp("us") if own == pa.timestamp("ns") else own for own in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, kinds, strict=True))).to_pylist()


def run_python(source, rows):
    """In an interpreter that can see no installed package."""
    command = [sys.executable, "-I", "-S", "-W", "error", "-c", _DRIVER]
    done = subprocess.run(command, input=pickle.dumps((source, rows)), capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return pickle.loads(done.stdout)


def _for_pmml(value):
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("+00:00")
    return value


@contextmanager
def jpmml():
    """JPMML-Evaluator, in a process of its own, as a function from a document and a table."""
    package = pytest.importorskip("jpmml_evaluator")
    if not shutil.which("java"):
        pytest.skip("Java is not installed")
    from jpmml_evaluator.py4j import Py4JBackend

    backend = Py4JBackend()

    def evaluate(document, table):
        evaluator = package.make_evaluator(document.encode(), backend).verify()
        columns = {
            field.name: list(map(_for_pmml, table[field.name].to_pylist()))
            for field in evaluator.getInputFields()
        }
        rows = pd.DataFrame(columns or {"row": range(len(table))}, dtype=object)
        results, errors = evaluator.evaluateAll(rows, False, None, parallelism=1)
        assert errors is None, errors.dropna().iloc[0]
        return results

    try:
        yield evaluate
    finally:
        Py4JBackend.destroyGateway()

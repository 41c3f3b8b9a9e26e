"""Exports of models with a log link, an exposure or constraints."""

import databases
import evaluators
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

import dtree
from dtree.cli import main

EXPOSURE = 'the "years"'


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    age, years = rng.uniform(18, 80, 300), rng.integers(1, 5, 300)
    claims = rng.poisson(years * (30 / age + np.sin(age / 4) ** 2))
    return pa.table(
        {"age": age, "area": rng.choice(list("abc"), 300), EXPOSURE: years, "y": claims}
    )


@pytest.fixture(scope="module")
def models(table):
    rates = {"exposure": EXPOSURE, "monotonic_cst": {"age": -1}}
    listed = [
        dtree.DecisionTreeRegressor(criterion="poisson", max_depth=4, prior_events=1, **rates),
        dtree.DecisionTreeRegressor(
            criterion="poisson", max_depth=1, min_samples_leaf=200, **rates
        ),
        dtree.RandomForestRegressor(criterion="tweedie", n_estimators=2, max_depth=3, **rates),
        dtree.GradientBoostingRegressor(loss="poisson", n_estimators=4, **rates),
        dtree.GradientBoostingRegressor(loss="tweedie", n_estimators=4, exclude=[EXPOSURE]),
    ]
    return [model.fit(table, "y") for model in listed]


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_sql(table, models, dialect):
    with getattr(databases, dialect)() as query:
        for model, found in zip(
            models, query(table, [own.to_sql(dialect) for own in models]), strict=True
        ):
            np.testing.assert_allclose(found, model.predict(table), rtol=1e-12)


def test_python_and_onnx(table, models):
    runtime = pytest.importorskip("onnxruntime")
    for model in models:
        found = evaluators.run_python(model.to_python(), table.to_pylist())["predict"]
        np.testing.assert_allclose(found, model.predict(table), rtol=1e-12)
        session = runtime.InferenceSession(model.to_onnx().SerializeToString())
        (found,) = session.run(["prediction"], model.onnx_inputs(table))
        np.testing.assert_allclose(found, model.predict(table), rtol=1e-12)


def test_pmml(table, models):
    with evaluators.jpmml() as evaluate:
        for model in models:
            found = evaluate(model.to_pmml(), table)["y"]
            np.testing.assert_allclose(found, model.predict(table), rtol=1e-12)


def test_the_command_line(table, tmp_path):
    data, model, out = (str(tmp_path / name) for name in ("in.csv", "model.dtree", "out.parquet"))
    table.to_pandas().to_csv(data, index=False)

    def run(*arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    options = "--criterion", "poisson", "--exposure", EXPOSURE, "--monotonic-cst", '{"age": -1}'
    run("fit", data, "-t", "y", "-o", model, "--max-depth", "3", *options)
    run("predict", model, data, "-o", out, "--reasons", "1", "--shap", "--node")
    found, loaded = pd.read_parquet(out), dtree.load(model)
    np.testing.assert_array_equal(found["prediction"], loaded.predict(table))
    assert loaded.monotonic_ == {"age": -1} and "actual_to_expected" in run("evaluate", model, data)
    assert "validation" in run("prune", model, data, "--measure", "poisson_deviance")

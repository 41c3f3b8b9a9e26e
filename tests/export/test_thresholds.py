import json

import evaluators
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from helpers import awkward_table

import dtree
from dtree.cli import main

MODELS = {
    "tree": dtree.DecisionTreeClassifier(max_depth=4),
    "fractional": dtree.DecisionTreeClassifier(max_depth=3, missing="fractional"),
    "forest": dtree.RandomForestClassifier(n_estimators=7, max_depth=None, min_samples_leaf=1),
    "boosting": dtree.GradientBoostingClassifier(n_estimators=4, max_depth=2),
}


def exported_predictions(model, frame):
    duckdb, runtime = pytest.importorskip("duckdb"), pytest.importorskip("onnxruntime")
    query = f"SELECT {model.to_sql(output='prediction')} FROM frame"
    yield "sql", [row[0] for row in duckdb.from_df(frame).query("frame", query).fetchall()]
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    yield "onnx", session.run(["prediction"], model.onnx_inputs(frame))[0].tolist()
    table = pa.Table.from_pandas(frame, preserve_index=False)
    yield "python", evaluators.run_python(model.to_python(), table.to_pylist())["predict"]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("n_classes", "label"), [(2, 0), (2, 1), (3, 1)])
def test_predict_and_every_export_obey_a_threshold(name, n_classes, label, tmp_path):
    frame = awkward_table(1, 260, n_classes)
    plain, test = MODELS[name].fit(frame[:200], "y"), frame[200:]
    shares = plain.predict_proba(test)
    others = np.where(np.arange(n_classes) == label, -1, shares.round(12)).argmax(axis=1)
    # A probability that rows have exactly is the hardest threshold.
    for threshold in (np.sort(shares[:, label])[20], 0, 1):
        plain.with_threshold(threshold, pos_label=label).save(tmp_path / "model")
        model = dtree.load(tmp_path / "model")
        expected = np.where(shares[:, label] >= threshold - 1e-13, label, others).tolist()
        assert model.predict(test).tolist() == expected
        for form, found in exported_predictions(model, test):
            assert found == expected, form
        result, (line,) = (
            model.evaluate(test, "y"),
            model.cutoffs(test, "y", thresholds=threshold).itertuples(),
        )
        assert result.pos_label == label
        assert result.true_positive_rate == pytest.approx(line.capture)
        assert model.score(test, "y") == pytest.approx(np.mean(test["y"] == expected))
    assert model.with_threshold(None).predict(test).tolist() == plain.predict(test).tolist()


def test_pmml_obeys_a_threshold():
    frame = awkward_table(1, 150, 3)
    table = pa.Table.from_pandas(frame.drop(columns="y"))
    with evaluators.jpmml() as evaluate:
        for plain in MODELS.values():
            threshold = np.sort(plain.fit(frame, "y").predict_proba(frame)[:, 2])[120]
            model = plain.with_threshold(threshold, pos_label=2)
            assert (model.predict(frame) != plain.predict(frame)).any()
            assert evaluate(model.to_pmml(), table)["y"].tolist() == model.predict(frame).tolist()


def test_what_is_printed_pruned_and_edited_keeps_the_threshold():
    frame = awkward_table(1)
    model = MODELS["tree"].fit(frame, "y").with_threshold(0.2, pos_label=1)
    predicted = model.predict(frame)
    assert (predicted != MODELS["tree"].predict(frame)).any()
    by_rule = {rule.node: rule.prediction for rule in model.rules()}
    assert [by_rule[node] for node in model.apply(frame)] == predicted.tolist()
    assert "at least 0.2" in model.to_text()
    merged = model.prune(merge_leaves=True)
    assert merged.get_n_leaves() < model.get_n_leaves()
    for same in (merged, model.edit(frame, "y").model):
        assert same.predict(frame).tolist() == predicted.tolist()
    assert not hasattr(model.fit(frame, "y"), "threshold_")


@pytest.mark.parametrize("threshold", [-0.1, 20, np.nan, "0.2", True])
def test_a_threshold_is_a_probability(threshold):
    with pytest.raises(ValueError, match="a probability from 0 to 1"):
        MODELS["tree"].fit(awkward_table(1, 50), "y").with_threshold(threshold)


def test_the_command_sets_a_threshold_and_labels_that_reach_predictions_and_sql(
    tmp_path, monkeypatch
):
    duckdb = pytest.importorskip("duckdb")
    monkeypatch.chdir(tmp_path)
    (frame := awkward_table(1)).to_parquet("rows.parquet")
    MODELS["tree"].fit(frame, "y").save("model")

    def run(*words):
        result = CliRunner().invoke(main, words)
        assert result.exit_code == 0, result.output
        return result.output

    top = json.loads(run("segments", "model", "--json"))["table"][0]
    name = "=O'Neil'); --"
    labels = ["--name", f"{top['segment']}={name}", "--action", f"{top['node']}=refer"]
    run("decide", "model", "-o", "decided", "--threshold", "0.2", "--pos-label", "1", *labels)
    run("predict", "decided", "rows.parquet", "-o", "out.parquet")
    run("predict", "decided", "rows.parquet", "-o", "out.csv")
    written, plain = pd.read_parquet("out.parquet"), dtree.load("model")
    in_top = plain.apply(frame) == top["node"]
    assert written["prediction"].tolist() == (plain.predict_proba(frame)[:, 1] >= 0.2).tolist()
    assert set(pd.read_csv("out.csv")["segment_name"].dropna()) == {f"'{name}"}
    assert ((written["segment"] == top["segment"]) == in_top).all()
    for value, text in (("name", name), ("action", "refer")):
        expected = [text if own else None for own in in_top]
        query = f"SELECT {run('export', 'decided', '--value', value)} FROM frame"
        assert [
            row[0] for row in duckdb.from_df(frame).query("frame", query).fetchall()
        ] == expected
        assert written[f"segment_{value}"].fillna("").tolist() == [own or "" for own in expected]
    assert name in run("show", "decided")

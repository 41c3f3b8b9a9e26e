import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import awkward_table
from scipy import stats

import dtree
from dtree.cli import main


def grouped(model, frame, outcome, segments):
    groups = outcome.groupby(model.apply(frame))
    return [groups.get_group(node) for node in segments["node"]]


@pytest.mark.parametrize("options", [{}, {"missing": "stop"}, {"class_weight": "balanced"}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifiers_segments_are_its_rows_grouped_by_leaf(options, n_classes):
    frame = awkward_table(0, 3000, n_classes)
    train, test = frame[:1500], frame[1500:]
    model = dtree.DecisionTreeClassifier(max_depth=3, min_samples_leaf=40, **options).fit(
        train, "y"
    )
    trained = model.segments(pos_label=1)
    given = model.segments(dd.from_pandas(test, 3), "y", pos_label=1)
    for table, rows in ((trained, train), (given, test)):
        table = table[table["rows"] > 0]
        groups, n_bad = grouped(model, rows, rows["y"] == 1, table), (rows["y"] == 1).sum()
        sizes, bad = np.array([(len(own), own.sum()) for own in groups]).T
        ends = [
            stats.binomtest(*own).proportion_ci(method="wilson")
            for own in zip(bad, sizes, strict=True)
        ]
        assert table["rows"].tolist() == sizes.tolist() and sizes.sum() == 1500
        np.testing.assert_allclose(table[["rate_low", "rate_high"]], ends, atol=1e-9)
        np.testing.assert_allclose(table["rate"], bad / sizes, atol=1e-9)
        np.testing.assert_allclose(table["lift"], bad / sizes / (n_bad / 1500), atol=1e-9)
        np.testing.assert_allclose(table["cumulative_capture"], bad.cumsum() / n_bad, atol=1e-9)
        np.testing.assert_allclose(table["cumulative_share"], sizes.cumsum() / 1500)
        assert table["probability"].is_monotonic_decreasing
    rules = {rule.node: rule.condition for rule in model.rules()}
    assert given["rule"].tolist() == [rules[node] for node in given["node"]]
    sizes = model.segments(test.drop(columns="y"), pos_label=1)
    assert sizes["rows"].tolist() == given["rows"].tolist() and sizes["rate"].isna().all()


@pytest.mark.parametrize("options", [{"max_depth": 3}, {"max_depth": 2, "missing": "stop"}, {}])
def test_a_regressors_training_segments_need_no_rows(options):
    frame = awkward_table(3, 1500, 0)
    model = dtree.DecisionTreeRegressor(min_samples_leaf=30, **options).fit(frame, "y")
    for table in (model.segments(), model.segments(frame, "y")):
        groups = grouped(model, frame, frame["y"], table)
        expected = [
            (own.mean(), *stats.ttest_1samp(own, 0).confidence_interval()) for own in groups
        ]
        np.testing.assert_allclose(table[["mean", "mean_low", "mean_high"]], expected, atol=1e-5)
        assert table["prediction"].is_monotonic_decreasing and len(table) > 1


def test_ids_outlast_pruning():
    model = dtree.DecisionTreeClassifier(max_depth=5).fit(awkward_table(0), "y")
    both = model.segments().merge(model.prune(n_leaves=12).segments(), on="rule")
    assert (both["segment_x"] == both["segment_y"]).all() and (
        both["node_x"] != both["node_y"]
    ).any()


@pytest.fixture
def labelled(tmp_path):
    frame = awkward_table(0).set_axis(np.arange(600) * 2)
    model = dtree.DecisionTreeClassifier(max_depth=2).fit(frame, "y")
    top = model.segments().iloc[0]
    model = model.label_leaf(top["segment"], name="=<i>O'Neil\x1b", action="refer")
    frame.to_parquet(tmp_path / "rows.parquet")
    model.save(tmp_path / "model")
    return model, frame, model.apply(frame) == top["node"]


def test_each_row_gets_its_segment(labelled, tmp_path):
    model, frame, in_top = labelled
    found = model.predict_segment(frame)
    assert found.index.equals(frame.index) and (found["node"] == model.apply(frame)).all()
    assert found["action"].fillna("").tolist() == np.where(in_top, "refer", "").tolist()
    for lazy in (dd.from_pandas(frame, 3), tmp_path / "rows.parquet"):
        pd.testing.assert_frame_equal(
            model.predict_segment(lazy).compute(), found, check_index_type=False
        )
    numbers = frame[["smooth", "steps"]].to_numpy()
    model = dtree.DecisionTreeClassifier(max_depth=2).fit(numbers, frame["y"])
    nodes = model.predict_segment(da.from_array(numbers, 200)).compute()["node"]
    assert nodes.tolist() == model.apply(numbers).tolist()


def test_the_command_gives_one_table_as_text_json_and_html(labelled, tmp_path):
    *_, in_top = labelled
    files = [str(tmp_path / name) for name in ("model", "rows.parquet", "page.html")]
    text = CliRunner().invoke(main, ["segments", *files[:2], "--html", files[2]]).output
    lines = json.loads(CliRunner().invoke(main, ["segments", files[0], "--json"]).output)["table"]
    assert (lines[0]["rows"], lines[0]["action"], lines[1]["action"]) == (
        in_top.sum(),
        "refer",
        None,
    )
    page = (tmp_path / "page.html").read_text()
    assert "<i>" not in page and "\x1b" not in text and lines[0]["rule"] in text
    assert all(
        f"{line['rate']:.4f}" in shown
        for line in lines
        if line["rate"] % 1
        for shown in (text, page)
    )
    refused = CliRunner().invoke(main, ["segments", *files[:2], "--html", files[1]])
    assert refused.exit_code == 1 and len(pd.read_parquet(files[1])) == 600

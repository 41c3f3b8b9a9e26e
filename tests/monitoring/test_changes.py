import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import awkward_table

import dtree
from dtree.cli import main


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_classes", [0, 3])
def test_moves_are_the_cross_table_of_the_two_trees_leaves(seed, n_classes):
    frame = awkward_table(seed, 900, n_classes)
    kind = dtree.DecisionTreeClassifier if n_classes else dtree.DecisionTreeRegressor
    missing = ["learn", "surrogate", "stop", "fractional"][seed]
    a, b = (kind(max_depth=3, missing=missing).fit(own, "y") for own in (frame[:800], frame[100:]))
    result = dtree.diff(a, b, dd.from_pandas(frame, 3))
    expected = frame.groupby([a.apply(frame), b.apply(frame)]).size().to_dict()
    assert result.moves.set_index(["node_a", "node_b"])["rows"].to_dict() == expected
    assert result.predictions_changed == (a.predict(frame) != b.predict(frame)).sum()
    assert len(result.changes) and 0 < result.rows_moved <= result.rows == 900
    same = dtree.diff(a, a, frame)
    assert same.changes.empty and same.rows_moved == 0 and "do not differ" in repr(same)


def test_each_edit_is_named_where_it_was_made():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(0, 100, 900), "z": rng.choice(list("abc"), 900)})
    frame["y"] = 4.0 * (frame["x"] >= 50) + (frame["z"] == "a")

    def fit(target):
        return dtree.DecisionTreeRegressor(max_depth=2).fit(frame.assign(y=target), "y")

    def changes(other):
        result = dtree.diff(model, other, frame)
        return result.changes[["segment_a", "change"]].to_numpy().tolist(), result.rows_moved

    model, x, z = fit(frame["y"]), frame["x"], frame["z"]
    assert changes(fit(4.0 * (x >= 55) + (z == "a"))) == (
        [["S", "cut moved"]],
        x.between(50, 54).sum(),
    )
    assert changes(model.label_leaf("S2.1", action="call")) == ([["S2.1", "action changed"]], 0)
    assert changes(model.prune(n_leaves=2)) == (
        [["S1", "split removed"], ["S2", "split removed"]],
        900,
    )
    # The same four segments, reached in another order.
    assert changes(fit(1.0 * (x >= 50) + 4 * (z == "a"))) == ([["S", "feature replaced"]], 0)
    found, n_moved = changes(fit(4.0 * (x >= 50) + (z != "c")))
    assert ["S1", "levels changed"] in found and n_moved == (z == "b").sum()
    found, n_moved = changes(fit(4.0 * (x >= 50) - (z == "a")))  # The branches swap sides.
    assert {change for _, change in found} == {"prediction changed"} and n_moved == 0
    with pytest.raises(TypeError, match="single trees"):
        dtree.diff(model, dtree.RandomForestRegressor())


@pytest.fixture(scope="module")
def step():
    """One real step, which a twin column often takes over, and beneath it only noise."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((1500, 4)), columns=["x", "a", "b", "c"])
    frame["twin"] = frame["x"] + 0.004 * rng.normal(size=1500)
    return frame.assign(y=(frame["x"] + frame["twin"] > 1.2) + 0.7 * rng.normal(size=1500))


@pytest.mark.parametrize("exclude", [None, "twin"])
def test_stability_agrees_with_refitting_by_hand(step, exclude):
    from sklearn.tree import DecisionTreeRegressor

    model = dtree.DecisionTreeRegressor(max_depth=2, min_samples_leaf=30, exclude=exclude).fit(
        step, "y"
    )
    result = model.stability(dd.from_pandas(step, 2), "y", n_resamples=200)
    X, rng = step.drop(columns=["y", *filter(None, [exclude])]), np.random.default_rng(0)
    stumps = [
        DecisionTreeRegressor(max_depth=1).fit(X, step["y"], rng.poisson(1, 1500)).tree_
        for _ in range(200)
    ]
    name, root = model.nodes()["feature"][0], result.splits.iloc[0]
    cuts = [own.threshold[0] for own in stumps if X.columns[own.feature[0]] == name]
    assert root["same_feature"] == pytest.approx(len(cuts) / 200, abs=0.12)
    assert root["same_cut"] == root["same_feature"] == result.features["at_root"][name]
    assert [root["cut_low"], root["cut_high"]] == pytest.approx(
        np.quantile(cuts, [0.05, 0.95]), abs=0.01
    )
    noise = result.splits[1:]
    assert (noise["same_cut"] < 0.6).all() and (
        noise["same_cut"] <= noise["same_cut_anywhere"]
    ).all()
    assert "twin" not in result.features.index or not exclude


@pytest.mark.filterwarnings("ignore:Set aside")
@pytest.mark.parametrize("model", [dtree.DecisionTreeClassifier(), dtree.C45Classifier()], ids=repr)
def test_the_commands_give_one_summary_as_text_json_and_html(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = awkward_table(0).rename(columns={"colour": "<b>colour"})
    frame.assign(later=frame["y"]).to_parquet("rows.parquet")
    model.fit(frame, "y").save("a")
    model.prune(n_leaves=1).save("b")
    for words in ("diff a b rows.parquet", "diff b a", "stability a rows.parquet --n-resamples 3"):
        text = CliRunner().invoke(main, [*words.split(), "--html", "page.html"])
        found = json.loads(CliRunner().invoke(main, [*words.split(), "--json"]).output)
        page, first = (
            (tmp_path / "page.html").read_text(),
            found.get("changes", found.get("splits"))[0],
        )
        assert text.exit_code == 0 and "<b>" not in page and "later" not in page
        assert first.get("change", first.get("split")) in text.output


def test_a_linear_split_recurs_with_other_coefficients(step):
    frame = step.assign(y=step["a"] + 0.7 * step["b"] > 0.8)
    model = dtree.DecisionTreeClassifier(max_depth=1, max_terms=2).fit(frame, "y")
    result = model.stability(frame, "y", n_resamples=3)
    assert result.splits["same_cut"].tolist() == [1]
    assert result.features.index.tolist() == ["linear term of a, b"]

import json
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import awkward_table

import dtree
from dtree.cli import main

MODELS = {
    "tree": dtree.DecisionTreeClassifier(max_depth=4),
    "fractional": dtree.DecisionTreeClassifier(max_depth=3, missing="fractional"),
    "forest": dtree.RandomForestClassifier(n_estimators=7, max_depth=6),
    "boosting": dtree.GradientBoostingClassifier(n_estimators=8),
}


def by_hand(scores, bad, weights, threshold):
    flagged = scores >= threshold - 1e-13

    def mean(values, among):
        return np.average(values[among], weights=weights[among]) if among.any() else np.nan

    profit = weights @ (~flagged * np.where(bad, -4, 1))
    shares = [
        (~flagged, bad | ~bad),
        (bad, ~flagged),
        (flagged, bad),
        (bad, flagged),
        (flagged, ~bad),
    ]
    return [threshold, *(mean(*pair) for pair in shares), profit]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("exact_scores", [400_000, 0])
def test_each_line_is_what_its_threshold_does(name, n_classes, exact_scores):
    frame = awkward_table(1, 900, n_classes)
    model, test = MODELS[name].fit(frame[:500], "y"), frame[500:]
    test = test.assign(w=np.random.default_rng(0).exponential(size=400))
    rows = model.predict_proba(test)[:, 1], test["y"].to_numpy() == 1, test["w"].to_numpy()
    options = {"gain": 1, "loss": 4, "pos_label": 1}
    with mock.patch("dtree.evaluation.tally.EXACT_SCORES", exact_scores):
        table = model.cutoffs(dd.from_pandas(test, 3), "y", "w", **options)
        chosen = model.cutoffs(test, "y", "w", thresholds=[1, rows[0][0], 0, 0.31], **options)
    for own in (table, chosen):
        expected = [by_hand(*rows, threshold) for threshold in own["threshold"]]
        np.testing.assert_allclose(own, expected, atol=1e-9)
    assert len(chosen) == len({1, rows[0][0], 0, 0.31}) and 5 < len(table) <= 52
    assert table["accepted"].iloc[[0, -1]].tolist() == [0, 1]
    if exact_scores:
        best = max(by_hand(*rows, threshold)[-1] for threshold in [*rows[0], 2])
        assert table["profit"].max() == pytest.approx(best)


def test_training_rows_priors_and_the_loss_matrix():
    frame, losses = awkward_table(1), {0: {0: -1, 1: 0}, 1: {0: 4, 1: 0}}
    model = dtree.DecisionTreeClassifier(max_depth=3, priors=[0.9, 0.1], loss_matrix=losses)
    table = model.fit(frame, "y").cutoffs(pos_label=1)
    bad = frame["y"].to_numpy() == 1
    weights = np.where(bad, 0.1 / bad.mean(), 0.9 / (1 - bad.mean()))
    scores = model.predict_proba(frame)[:, 1]
    expected = [by_hand(scores, bad, weights, threshold) for threshold in table["threshold"]]
    np.testing.assert_allclose(table, expected, atol=1e-9)
    again = model.cutoffs(frame, "y", thresholds=table["threshold"], pos_label=1)
    pd.testing.assert_frame_equal(again, table)
    pd.testing.assert_frame_equal(model.evaluate(frame, "y", pos_label=1).cutoffs, table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": [20]}, "a probability from 0 to 1"),
        ({"thresholds": []}, "a probability from 0 to 1"),
        ({"gain": 1}, "both gain and loss"),
        ({"gain": np.nan, "loss": 1}, "gain must be a number"),
        ({"y": "y"}, "Give X as well"),
        ({}, "Give X and y"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        MODELS["boosting"].fit(awkward_table(0, 100), "y").cutoffs(**options)


def test_the_command_gives_one_table_as_text_json_and_html(tmp_path):
    frame = awkward_table(1).replace({"y": {0: "good", 1: "<b>bad"}})
    frame.to_parquet(tmp_path / "rows.parquet")
    model = MODELS["tree"].fit(frame, "y")
    model.save(tmp_path / "model")
    files = [str(tmp_path / name) for name in ("model", "rows.parquet", "page.html")]
    command = ["cutoffs", *files[:2], "--pos-label", "<b>bad", "--threshold", "0.1234567"]
    text = CliRunner().invoke(main, [*command, "--html", files[2]]).output
    (line,) = json.loads(CliRunner().invoke(main, [*command, "--json"]).output)["table"]
    assert (
        line
        == model.cutoffs(frame, "y", thresholds=0.1234567, pos_label="<b>bad").iloc[0].to_dict()
    )
    page = (tmp_path / "page.html").read_text()
    assert "<b>" not in page
    for shown in (text, page):
        assert "0.1234567" in shown and f"{line['accepted']:.4f}" in shown

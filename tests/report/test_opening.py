"""The report's opening, against figures worked out from the rows."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from markupsafe import escape

import dtree
from dtree.cli import main
from dtree.datasets import make_loans


@pytest.fixture(scope="module")
def holdouts():
    later = make_loans(900, seed=2).to_pandas()
    later["credit_score"] -= 60
    return {"2023": make_loans(800, seed=1).to_pandas(), "<b>2024</b>": later}


@pytest.fixture(scope="module")
def tree():
    model = dtree.DecisionTreeClassifier(max_depth=3, exclude=["region"])
    return model.fit(make_loans(3000), "status")


def cells(page, where):
    rows = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.eval_on_selector_all(f"{where} tr", rows)


def test_holdouts_stand_side_by_side(opened, tree, holdouts):
    leaf = tree.rules()[0].node
    page = opened(tree.label_leaf(leaf, name="<i>thin</i>", action="refer"), holdouts=holdouts)
    head, auc, *_ = cells(page, "#scores")
    assert head == ["", "training", *holdouts]
    data, segments = cells(page, "#data")[2:], cells(page, "#segments")[1:]
    assert len(segments) == tree.get_n_leaves()
    for i, rows in enumerate(holdouts.values()):
        fit, bad, ends = tree.evaluate(rows, "status"), rows["status"] != "repaid", tree.apply(rows)
        assert auc[2 + i] == "{:.4f} {:.4f} to {:.4f}".format(fit.auc, *fit.intervals.loc["auc"])
        assert data[i][1:] == [str(len(rows)), f"{bad.mean():.1%}"]
        for segment in segments:
            own, text = bad[ends == int(segment[0])], segment[3 + i]
            assert int(text.split()[-2]) == len(own)
            if len(own):
                assert float(text.partition("%")[0]) == pytest.approx(100 * own.mean(), abs=0.06)
    assert "<i>thin</i> → refer" in page.inner_text("#segments")
    assert all(name in page.inner_text("#decisions .legend") for name in holdouts)
    assert all(name in page.inner_text(f"#node-{leaf} .held") for name in holdouts)

    risks = tree.predict_proba(holdouts["2023"])[:, 0]
    for threshold, accepted, *_ in cells(page, "#cutoffs")[1:]:
        share = np.mean(risks < float(threshold.split()[0]))
        assert float(accepted[:-1]) == pytest.approx(100 * share, abs=0.06)

    drift = {name: texts for name, *texts in cells(page, "#drift")}
    assert ["drifted" in text for text in drift["credit_score"]] == [False, True]
    assert drift["the leaves"][0] == f"{tree.monitor(holdouts['2023']).psi:.3f}"

    split_on = set(tree.nodes()["feature"].dropna())
    unused = page.inner_text("#unused")
    assert "Excluded\nregion" in unused and "max_depth=3" in page.inner_text("#making")
    for name in tree.feature_names_in_:
        assert (name in unused) != any(own.split()[-1] == name for own in split_on)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("kind", ["DecisionTree", "RandomForest", "GradientBoosting"])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
@pytest.mark.filterwarnings("ignore:Set aside")
def test_default_models_with_ids_many_levels_and_dates(kind, task):
    rng = np.random.default_rng(0)
    shops, days = rng.integers(0, 500, 4000), rng.integers(18_000, 20_000, 4000)
    table = pd.DataFrame({"shop": shops.astype(str), "day": days.astype("M8[D]")})
    table = table.assign(shop="s" + table["shop"], id=[f"r{i}" for i in range(4000)])
    y = (rng.random(4000) < 0.1 + 0.4 * (shops % 2) + 0.4 * ((days + 3) % 7 > 4)).astype(int)
    options = {} if kind == "DecisionTree" else {"n_estimators": 3, "max_depth": 3}
    model = getattr(dtree, kind + task)(**options).fit(table[:3500], y[:3500])
    page = model.to_html(holdouts={"later": (table[3500:], y[3500:])})
    unused = page.split('id="unused"')[1].split("</div>")[0]
    assert "<dd>id</dd>" in unused and "day" not in unused and "shop" not in unused
    assert "<th>later</th>" in page and ">nan" not in page and "not measured" not in page


def test_hand_edits_are_saved_and_listed(tree, holdouts, tmp_path):
    assert "None are recorded" in tree.to_html()
    model, steps = tree, []
    for node in (2, 1):
        editor = model.edit(holdouts["2023"], "status")
        editor.collapse(node)
        model, steps = editor.model, steps + editor.history
    model.save(tmp_path / "edited.dtree")
    page = dtree.load(tmp_path / "edited.dtree").to_html()
    assert len(steps) == 2 and "".join(f"<li>{escape(step)}</li>" for step in steps) in page
    assert not hasattr(model.fit(holdouts["2023"], "status"), "edits_")


def test_a_model_with_no_totals_says_why_it_has_no_drift(tree, holdouts):
    page = tree._with_state(feature_totals_=None).to_html(holdouts["2023"], "status")
    assert "Drift was not measured for held out: This model was saved without totals" in page


def test_a_chosen_threshold_is_stated_and_judged(tree, holdouts):
    model = tree.with_threshold(0.123)
    page = model.to_html(holdouts=holdouts)
    accepted = np.mean(model.predict(holdouts["2023"]) == "repaid")
    assert "defaulted, wherever its probability is at least 0.123." in page
    assert f"0.123 <small>the model&#39;s</small></th><td>{accepted:.1%}</td>" in page


def test_faulty_holdouts_are_named(tree, holdouts):
    rows = holdouts["2023"]
    with pytest.raises(ValueError, match="cannot be called 'training'"):
        tree.to_html(holdouts={"training": rows})
    with pytest.raises(TypeError, match="by name"):
        tree.to_html(holdouts=[rows])
    with pytest.raises(ValueError, match="holdout 'b'"):
        tree.to_html(holdouts={"a": rows, "b": rows.drop(columns="status")})


def test_the_command_takes_named_holdouts(tree, holdouts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tree.save("m.dtree")
    for name, rows in zip("ab", holdouts.values(), strict=True):
        rows.rename(columns={"status": "outcome"}).to_parquet(f"{name}.parquet")
    line = "report m.dtree --holdout a=a.parquet --holdout b=b.parquet -t outcome"
    assert CliRunner().invoke(main, line.split(), catch_exceptions=False).exit_code == 0
    expected = tree.to_html(y="outcome", holdouts={"a": "a.parquet", "b": "b.parquet"})
    assert (tmp_path / "m.html").read_text("utf-8") == expected
    assert CliRunner().invoke(main, [*line.split(), "--holdout", "c.parquet"]).exit_code == 2

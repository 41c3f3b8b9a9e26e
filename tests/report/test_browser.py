"""The report on paper, on a phone, in the dark and from the keyboard."""

import re

import numpy as np
import pandas as pd
import pytest
from random_trees import chain_model

import dtree
from dtree.datasets import make_loans


@pytest.fixture(scope="module")
def loans():
    return make_loans(3000), make_loans(1000, seed=1).to_pandas()


@pytest.fixture(scope="module")
def tree(loans):
    return dtree.DecisionTreeClassifier(max_leaf_nodes=30).fit(loans[0], "status")


def test_paper_has_every_node_within_its_width(opened, tree, loans):
    page = opened(tree, loans[1], "status")
    page.click("#collapse")
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print", color_scheme="dark")
    assert page.locator(".node .about:visible").count() == tree.tree_.n_nodes
    titles = page.locator("#tree svg title, #sequels svg title").all_text_contents()
    drawn = {int(found[1]) for title in titles if (found := re.match(r"\[(\d+)\]", title))}
    assert drawn == set(range(tree.tree_.n_nodes))
    edges = "all('svg, table, .node').map(own => own.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= 700
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_a_phone_in_the_dark_has_room_for_deep_nodes(opened):
    page = opened(chain_model(40))
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.click("#expand")
    box = page.locator("#node-78 .condition").bounding_box()
    assert box["width"] > 220 and box["x"] + box["width"] <= 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 20, 20)"


def test_back_returns_to_the_node_before(opened, tree):
    from playwright.sync_api import expect

    page = opened(tree)
    last = page.locator("#tree svg a").last.get_attribute("href")
    page.click(f'#tree a[href="{last}"]')
    page.click("#node-1 summary")
    page.click('#tree a[href="#node-0"]')
    for node in ("#node-1", last):
        page.go_back()
        expect(page.locator(f"{node}.current summary")).to_be_in_viewport()
        expect(page.locator(f"{node} summary")).to_be_focused()


def test_the_keyboard_walks_and_folds(opened, tree):
    page = opened(tree)
    page.focus("#collapse")
    page.keyboard.press("Enter")
    second = tree.tree_.children(0)[1]
    steps = [("Tab", 0), ("ArrowDown", 1), ("ArrowDown", second), ("ArrowUp", 1), ("ArrowRight", 1)]
    steps += [("ArrowRight", 2), ("ArrowLeft", 1), ("ArrowLeft", 1), ("End", second)]
    for key, node in steps:
        page.keyboard.press(key)
        assert page.evaluate("document.activeElement.closest('.node').id") == f"node-{node}"
    assert page.is_hidden("#node-2")
    page.keyboard.press("/")
    assert page.evaluate("document.activeElement.id + document.activeElement.value") == "find"


def test_search_finds_what_a_condition_tests_and_nothing_else(opened):
    towns = [*"abcdefghijklmnopqr", "Zürich", 'z\'z "x"']
    rows = [(town, sex, age) for town in towns for sex in ("male", "female") for age in (20, 40)]
    table = pd.DataFrame(rows, columns=["home_town", "sex", "mortgage"])
    table["y"] = 4 * (table.index >= 40) + 2 * (table["sex"] == "male") + (table["mortgage"] > 30)
    model = dtree.DecisionTreeRegressor(max_depth=3).fit(table, "y")
    page, conditions = opened(model), model.nodes()["condition"]
    for query, text in {
        "zurich": "Zürich",
        "z'z \"x": "Zürich",
        "male": "= male",
        "home town": "home_town",
        "TOWN": "home_town",
        "mortgage<30": "mortgage < 30",
        "age": "nothing",
        "more": "nothing",
        "12": "nothing",
    }.items():
        page.fill("#find", query)
        expected = [f"node-{i}" for i in np.flatnonzero(conditions.str.contains(text))]
        assert bool(expected) == (text != "nothing")
        assert page.evaluate("all('.found:not([hidden])').map(own => own.id)") == expected, query
    page.fill("#find", "#12")
    page.keyboard.press("Enter")
    assert page.url.endswith("#node-12") or page.wait_for_selector("#node-12.current")


def test_each_node_has_its_held_out_rate(opened, tree, loans):
    page, ends = opened(tree, loans[1], "status"), tree.apply(loans[1])
    for node, text in enumerate(page.locator(".node .held").all_text_contents()):
        below = loans[1]["status"][(ends >= node) & (ends < node + tree.tree_.size[node])]
        figure, rows = re.fullmatch(r"held out: defaulted (\S+) (\S+) rows?", text).groups()
        assert int(rows.replace(",", "")) == len(below)
        if len(below):
            assert float(figure[:-1]) == pytest.approx(
                100 * (below == "defaulted").mean(), abs=0.06
            )


def test_a_rate_names_its_class(opened):
    table = {"x": list(range(40)), "y": np.repeat([1, 2, 3, 4], 10)}
    page = opened(dtree.DecisionTreeClassifier(max_depth=3).fit(table, "y"), table, "y")
    assert "class 1: 25.0%" in page.inner_text("#node-0 .rates")
    assert "class 4: 100.0%" in page.locator(".node .held").last.inner_text()
    assert "AUC of class 4" in page.inner_text("#fit")
    assert "rate of class 4, held out" in page.inner_text("#leaves")

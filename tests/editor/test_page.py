"""The editor's page, in Chromium."""

import time

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_tree, awkward_table

import dtree
from dtree.datasets import make_loans

LOANS = make_loans(4000)
MARKUP = "<img src=x onerror=alert(1)>"


def loans_editor(**parameters):
    return dtree.DecisionTreeClassifier(**parameters).edit(LOANS, "status", validation=0.3)


def settle(page):
    page.locator(".app[aria-busy=false] aside[aria-busy=false]").wait_for()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=role != "option").first.click()
    settle(page)


def node(page, number):
    return page.locator(f'[data-node="{number}"]')


def conditions(editor):
    return editor.nodes()["condition"].tolist()


@pytest.fixture
def served(browser):
    """Opens an editor's page, and checks at the end that it logged and fetched nothing else."""
    problems, servers, context = (
        [],
        {},
        browser.new_context(viewport={"width": 1024, "height": 768}),
    )

    def open_page(editor, path=None):
        if editor not in servers:
            servers[editor] = editor.serve(path, browser=False)
        page, url = context.new_page(), servers[editor].url
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", lambda message: problems.append(message.text))
        page.on("dialog", problems.append)
        page.on("request", lambda sent: sent.url.startswith(url) or problems.append(sent.url))
        page.goto(url)
        page.set_default_timeout(120_000)  # Kernels may need compiling.
        settle(page)
        return page

    yield open_page
    context.close()
    for server in servers.values():
        server.stop()
    assert not problems


def test_a_tree_is_built_by_pointing_and_replayed_by_its_script(served, tmp_path):
    editor = loans_editor()
    page = served(editor, tmp_path / "out.dtree")
    click(page, "credit_score", "option")
    grip = page.locator(".grip").bounding_box()
    page.mouse.move(grip["x"] + 5, grip["y"] + 5)
    page.mouse.down()
    page.mouse.move(grip["x"] + 60, grip["y"] + 5, steps=4)
    page.mouse.up()
    dragged = page.get_by_label("Cut-off 1", exact=True).input_value()
    assert int(dragged) % 2 == 0
    click(page, "+ Branch")
    page.get_by_label("Cut-off 2", exact=True).fill("many")
    page.get_by_text("cannot be a cut-off").wait_for()
    page.get_by_label("Cut-off 2", exact=True).fill("600")
    page.get_by_label("Preview").get_by_text("credit_score < 600").wait_for()
    assert editor.history == []
    click(page, "Apply split")
    assert conditions(editor)[2].startswith(f"600 <= credit_score < {dragged}")

    node(page, 2).click()
    settle(page)
    click(page, "purpose", "option")
    click(page, "medical to a new branch")
    page.get_by_label("Missing values go").select_option(label="to their own branch")
    click(page, "Apply split")
    assert conditions(editor)[5:7] == ["purpose = medical", "purpose is missing"]

    node(page, 5).click()
    settle(page)
    page.get_by_label("Leaf name").fill("Medical")
    page.keyboard.press("Tab")
    page.keyboard.type("review")
    press(page, "Enter")
    assert "Medical · review" in node(page, 5).inner_text()

    node(page, 0).click()
    settle(page)
    page.get_by_label("Cut-off 1", exact=True).fill("590")
    press(page, "Enter")
    assert conditions(editor)[1].startswith("credit_score < 590")
    click(page, "Save")
    saved = dtree.load(tmp_path / "out.dtree")
    assert saved.leaf_labels_ == {5: {"name": "Medical", "action": "review"}}

    click(page, "Export")
    with page.expect_download() as download:
        click(page, "Download replay.py")
    exec(download.value.path().read_text(), scope := {})
    assert_same_tree(scope["replay"](loans_editor()).model, saved)


def test_growing_pruning_and_history_by_keyboard(served):
    editor = loans_editor()
    page = served(editor)
    press(page, "s", "ArrowDown", "ArrowRight", "Enter", "ArrowDown", "Enter", "Escape", "l")
    second = editor.nodes().query("locked")
    assert second.index.tolist() == [2] and editor.history[-1] == "lock 2"
    press(page, "Home", "p", "g", "4", "Enter")
    assert editor.model.get_depth() == 4 and editor.nodes()["locked"].sum() == 1
    leaves = editor.model.get_n_leaves()
    press(page, "n", "w", "w")
    assert editor.model.get_n_leaves() == leaves - 1
    page.get_by_role("slider").focus()
    press(page, "ArrowLeft", "ArrowLeft", "Enter")
    assert editor.model.get_n_leaves() == leaves - 3
    page.get_by_role("slider").click(position={"x": 40, "y": 20})
    settle(page)
    assert editor.model.get_n_leaves() == 3
    press(page, "Control+z", "Control+z", "Control+y")
    assert editor.model.get_n_leaves() == leaves - 3
    click(page, "History")
    click(page, "The starting tree", "menuitem")
    node(page, 0).click(button="right")
    click(page, "Make the best split s", "menuitem")
    assert page.get_by_role("treeitem").count() == 3 and len(editor.history) == 1


def test_a_reload_a_second_tab_and_python_see_one_tree(served, tmp_path):
    editor = loans_editor()
    editor.model.save(path := tmp_path / "out.dtree")
    first, second = served(editor, path), served(editor)
    press(first, "s", "ArrowDown")
    node(second, 2).wait_for()
    first.reload()
    settle(first)
    assert node(first, 1).get_attribute("aria-selected") == "true"
    editor.split(1)
    node(first, 4).wait_for()
    click(first, "Save")
    assert dtree.load(path).get_n_leaves() == 1
    click(first, "Replace")
    first.get_by_role("button", name="Saved").wait_for()
    assert dtree.load(path).get_n_leaves() == 3


def test_long_work_shows_its_progress_and_can_be_cancelled(served, monkeypatch):
    editor = loans_editor()
    page = served(editor)

    def endless(tree, progress):
        progress.stage("Searching the leaves", 10_000)
        for _ in range(10_000):
            time.sleep(0.01)
            progress.advance()

    monkeypatch.setattr(editor._leaf_search, "best", endless)
    page.keyboard.press("n")
    page.get_by_text("Searching the leaves").wait_for()
    click(page, "Cancel")
    assert page.get_by_role("status").inner_text().startswith("Cancelled")
    assert editor.history == []


def test_names_stay_text_and_thousands_of_levels_can_be_searched(served):
    rng = np.random.default_rng(0)
    level = rng.integers(2000, size=12_000)
    rows = pd.DataFrame({MARKUP: [f"{MARKUP} {i}" for i in level]})
    rows["<b>y"] = np.array([MARKUP, "b", "c"])[(level % 3 + (rng.random(len(level)) < 0.2)) % 3]
    editor = dtree.DecisionTreeClassifier().edit(rows, "<b>y")
    page = served(editor)
    page.get_by_label("Search levels").fill("> 19")
    page.get_by_label("matches to a new branch").click()
    page.get_by_label("Missing values go").select_option(label="to branch 1")
    click(page, "Apply split")
    counts = rows[MARKUP].value_counts()
    assert (
        editor.nodes()["rows"][3] == counts[counts.index.str.contains("> 19") & (counts > 1)].sum()
    )
    assert MARKUP in node(page, 3).inner_text() and page.locator("img, h1 b").count() == 0


def test_five_hundred_leaves_fold_and_can_be_searched(served):
    rows = awkward_table(0, 5000, 0)
    model = dtree.DecisionTreeRegressor(max_depth=None, max_leaf_nodes=500).fit(rows, "y")
    editor = model.edit(rows, "y")
    leaf = int(editor.nodes().query("is_leaf").index[300])
    page = served(editor.label_leaf(leaf, name="needle"))
    assert page.get_by_role("treeitem").count() < 30
    page.get_by_label("Search nodes").fill("Needle")
    page.get_by_text("1 ↵").wait_for()
    press(page, "Enter")
    box, canvas = node(page, leaf).bounding_box(), page.locator(".canvas").bounding_box()
    assert box["width"] > 100 and 0 < box["x"] < canvas["width"] and 0 < box["y"] < canvas["height"]
    click(page, "Unfold all")
    assert page.get_by_role("treeitem").count() == 999
    assert page.evaluate("document.documentElement.scrollWidth") == 1024

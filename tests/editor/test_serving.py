"""What stands behind the page: its requests, its server's guards and its files."""

import http.client
import json
import runpy
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_tree, awkward_table, engine_path

import dtree
from dtree.editor.web.workbench import Workbench

ROWS = awkward_table(0, 900)


def new_editor(rows=ROWS):
    return dtree.DecisionTreeClassifier(max_depth=2).fit(ROWS, "y").edit(rows, "y")


def ask(workbench, op, **request):
    answer = workbench.answer({"op": op, "revision": workbench.revision, "id": 0} | request)
    assert "error" not in answer, (request, answer)
    return json.loads(json.dumps(answer, allow_nan=False))


def fetch(url, body=None, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    connection.request("POST" if body else "GET", parts.path, body and json.dumps(body), headers)
    with connection.getresponse() as reply:
        content = reply.read()
    connection.close()
    return reply.status, content


MODELS = [
    dtree.DecisionTreeClassifier(missing="surrogate", priors="equal", class_weight={0: 2}),
    dtree.DecisionTreeClassifier(criterion="logworth", max_branches=3, missing="stop"),
    dtree.DecisionTreeRegressor(missing="fractional"),
    dtree.DecisionTreeRegressor(criterion="absolute_error", missing="majority"),
    dtree.DecisionTreeRegressor(missing="impute"),
    dtree.DecisionTreeClassifier(missing="drop"),
    dtree.DecisionTreeRegressor(criterion="poisson", exposure="years"),
    dtree.DecisionTreeRegressor(criterion="quantile", quantile=0.8),
    dtree.DecisionTreeRegressor(monotonic_cst={"smooth": 1}),
    dtree.C45Classifier(),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_kind_of_column_is_charted_previewed_and_split(model):
    rows = awkward_table(1, 700, 3 if "Classifier" in repr(model) else 0)
    steps, rng = rows["steps"], np.random.default_rng(0)
    rows = rows.assign(
        day=(pd.Timestamp("2020-01-01") + pd.to_timedelta(40 * steps, "D")).dt.date,
        moment=pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(rows["smooth"], "h"),
        span=pd.to_timedelta(rows["smooth"].abs(), "m"),
        clock=(pd.Timestamp("2020-01-01 12:00") + pd.to_timedelta(7 * steps, "m")).dt.time,
        flag=steps > 3,
        grade=pd.cut(steps, 4, labels=list("DCBA")),
        huge=np.uint64(2**63) + steps.abs().astype(np.uint64),
        years=rng.uniform(0.5, 2, len(rows)),
        y=rows["y"].abs(),
        w=rng.integers(1, 4, len(rows)),
    )
    editor = model.edit(rows, "y", "w", validation=0.3)
    workbench = Workbench(editor)
    logworth = ask(workbench, "view")["rankings"][0][0]
    for listed in ask(workbench, "candidates", logworth=logworth)["candidates"]:
        feature = listed["feature"]
        found = ask(workbench, "feature", feature=feature, logworth=logworth)
        chart, rule = found["chart"], found["rule"]
        assert sum(chart["rows"]) == editor.nodes()["rows"][0]
        for _, text in chart.get("stops", [])[::20]:
            ask(workbench, "preview", feature=feature, rule={"cuts": [text], "missing": "own"})
        preview = ask(workbench, "preview", feature=feature, rule=rule)
        cards = ask(workbench, "step", step="apply", feature=feature, rule=rule)["cards"][1:]
        for name in ("rows", "heldRows"):
            assert [card[name] for card in cards] == preview[name]
        present = ask(workbench, "feature", feature=feature)["present"]
        assert ask(workbench, "preview", feature=feature, rule=present)["rows"] == preview["rows"]
    ask(workbench, "step", step="split_best")
    view = ask(workbench, "step", step="grow", options={"max_depth": 3})
    assert view["subtrees"]["n_leaves"][-1] == editor.model.get_n_leaves() > 2
    exec(ask(workbench, "export", format=view["exports"][0])["text"], scope := {})
    assert_same_tree(
        scope["replay"](model.edit(rows, "y", "w", validation=0.3)).model, editor.model
    )


def test_a_cluster_gives_the_page_the_same_answers(client, tmp_path):
    ROWS.to_parquet(tmp_path / "rows.parquet", row_group_size=300)
    model, answers = dtree.DecisionTreeClassifier(max_depth=3, missing="fractional"), []
    model.fit(ROWS, "y")
    for rows in (ROWS, tmp_path / "rows.parquet"):
        with engine_path("levels"):
            workbench = Workbench(model.edit(rows, "y", validation=0.3))
            rule = {"cuts": ["0.5"], "missing": None}
            step = ask(workbench, "step", step="apply", id=1, feature="tails", rule=rule)
            answers.append([step, ask(workbench, "feature", id=1, feature="colour")])
    assert answers[0] == answers[1] and not workbench.editor._session.dataset.runner.is_local


def test_a_stale_failed_or_cancelled_step_changes_nothing(monkeypatch):
    editor = new_editor()
    workbench, grow = Workbench(editor), editor._session.grow
    step = {"op": "step", "step": "grow", "id": 0, "revision": 0}
    assert workbench.answer(step | {"revision": -1})["stale"]
    for wrong in ({"id": 99}, {"step": "serve"}, {"op": "_init"}, {"options": {"max_depth": -1}}):
        assert "error" in workbench.answer(step | wrong)

    def cancelled_meanwhile(*given):
        other = threading.Thread(target=workbench.answer, args=[{"op": "cancel"}])
        other.start()
        other.join()
        return grow(*given)

    with monkeypatch.context() as patch:
        patch.setattr(editor._session, "grow", cancelled_meanwhile)
        assert workbench.answer(step)["cancelled"]
    assert editor.history == []
    assert workbench.answer(step)["history"] == ["grow 0"]


def test_code_and_a_page_take_turns(monkeypatch):
    editor, waited = new_editor(), []
    workbench, grow = Workbench(editor), editor._session.grow
    step = {"op": "step", "step": "prune_weakest", "revision": 0}
    page = threading.Thread(target=lambda: waited.append(workbench.answer(step)))

    def asked_meanwhile(*given):
        page.start()
        page.join(0.2)
        return grow(*given)

    monkeypatch.setattr(editor._session, "grow", asked_meanwhile)
    editor.grow(0)
    page.join()
    assert waited[0]["stale"] and editor.history == ["grow 0"]


def test_the_server_answers_only_its_own_page(tmp_path):
    editor = new_editor()
    with editor.serve(tmp_path / "out.dtree", browser=False) as server:
        parts, api = urlsplit(server.url), server.url + "api"
        root, step = (
            f"http://{parts.netloc}",
            {"op": "step", "step": "prune_weakest", "revision": 0},
        )
        assert parts.hostname == "127.0.0.1" and len(parts.path) > 30
        for url, headers in (
            (f"{root}/api", {}),
            (f"{root}/{'x' * 32}/api", {}),
            (api, {"Host": f"example.org:{parts.port}"}),
            (api, {"Origin": "http://example.org"}),
            (api, {"Origin": "null"}),
            (api, {"Origin": f"http://127.0.0.1:{parts.port + 1}"}),
        ):
            assert fetch(url, step, **headers)[0] == 403
        assert fetch(f"{root}/")[0] == 403 and fetch(server.url + "../server.py")[0] == 404
        assert fetch(api, [1])[0] == 400 and editor.history == []
        assert fetch(api, step, Origin=root)[0] == 200 and len(editor.history) == 1
        fetch(api, {"op": "save", "revision": 1, "path": str(tmp_path / "elsewhere.dtree")})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.draft.dtree", "out.dtree"]


def test_the_address_given_to_a_browser_works_once(monkeypatch):
    given = []
    monkeypatch.setattr("webbrowser.open", lambda url: (given.append(url), opened.set()))
    opened = threading.Event()
    with new_editor().serve() as server:
        assert opened.wait(30) and given != [server.url]
        assert [fetch(given[0])[0] for _ in range(2)] == [302, 403]


def test_a_draft_of_other_work_is_set_aside(tmp_path):
    editor, path = new_editor(), tmp_path / "out.dtree"
    Workbench(editor, path)
    editor.split(0, "steps", 3)
    other = new_editor(ROWS[:500])
    assert "out.draft-1.dtree" in ask(Workbench(other, path), "view")["notice"]
    assert other.history == []
    assert_same_tree(dtree.load(tmp_path / "out.draft-1.dtree"), editor.model)


def test_work_survives_the_command_being_killed(tmp_path):
    ROWS.to_parquet(tmp_path / "rows.parquet")

    def run(*requests):
        command = [sys.executable, "-m", "dtree", "edit", "rows.parquet", "-t", "y", "--no-browser"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
            try:
                api, answers = process.stdout.readline().split()[-1] + "api", []
                for request in requests:
                    revision = json.loads(fetch(api, {"op": "status"})[1])["revision"]
                    answers.append(json.loads(fetch(api, request | {"revision": revision})[1]))
                return answers
            finally:
                process.kill()

    step = {"op": "step", "step": "split_best"}
    *_, before = run(step, step, step, step | {"step": "go_to", "options": {"step": 2}})
    export = {"op": "export", "format": before["exports"][0]}
    after, saved, script = run({"op": "view"}, {"op": "save"}, export)
    assert [after[name] for name in ("cards", "history", "taken")] == [
        before[name] for name in ("cards", "history", "taken")
    ]
    assert saved == {"saved": True} and after["cards"][0]["heldRows"] > 200
    (tmp_path / "replay.py").write_text(script["text"])
    replayed = runpy.run_path(str(tmp_path / "replay.py"), run_name="__main__")["model"]
    assert_same_tree(replayed, dtree.load(tmp_path / "rows-edited.dtree"))

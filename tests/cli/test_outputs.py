"""An output has the format that its name says, replaces only its like, and keeps permissions."""

import os
import stat
from datetime import date, timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from reading import write

import dtree
from dtree.cli import main
from dtree.export.dialects import DIALECTS

WRITERS = {
    "a.dtree": "fit data.parquet -t y --pruning none -o",
    "b.dtree": "prune model --n-leaves 1 -o",
    "a.parquet": "predict model data.parquet -o",
    "a.csv": "predict model data.parquet -o",
    "a.csv.gz": "predict model data.parquet -o",
    "a.html": "report model -o",
    **{
        f"a.{form}": f"export model -f {form} -o" for form in ("sql", "rules", "dot", "svg", "onnx")
    },
}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("data.parquet", x=range(8), y=[0] * 4 + [1] * 4)
    (model := dtree.DecisionTreeClassifier().fit("data.parquet", "y")).save("model")
    return model


def run(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def refusal(line):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before, result = contents(), CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 1 and contents() == before
    return result.output


@pytest.mark.parametrize("name", WRITERS)
def test_permissions_and_links_are_kept(name):
    os.mkdir("real")
    os.symlink(f"real/{name}", name)
    run(f"{WRITERS[name]} {name}")
    assert os.stat(name).st_mode == os.stat("data.parquet").st_mode
    for mode in (0o600, 0o664):
        os.chmod(name, mode)
        run(f"{WRITERS[name]} {name}")
        assert stat.S_IMODE(os.stat(name).st_mode) == mode and os.path.islink(name)
    assert os.listdir("real") == [name]


@pytest.mark.parametrize("name", WRITERS)
def test_only_a_file_of_the_same_kind_is_replaced(name):
    for suffix in ("xlsx", "PDF", "pmml", "json", "html" if name == "a.svg" else "svg"):
        assert f".{suffix.lower()} means" in refusal(f"{WRITERS[name]} out.{suffix}")
    Path("notes").write_text("to keep")
    write(name, other=[1])
    for existing in ("notes", name):
        assert "delete that file first" in refusal(f"{WRITERS[name]} {existing}")
    source = "data.parquet" if name == "a.dtree" else "model"
    assert "is an input" in refusal(f"{WRITERS[name]} {source}")
    run(f"{WRITERS[name]} bare")
    run(f"{WRITERS[name]} bare")


def test_tables_of_text_are_not_replaced():
    for name in ("mine.csv", "mine.txt"):
        Path(name).write_text("x,y\n1,0\n")
        assert "holds other data" in refusal(f"predict model data.parquet -o {name}")
    assert "holds something else" in refusal("export model -o mine.txt")


def test_methods_refuse_too(model):
    os.rename("data.parquet", "data")
    for save in (model.save, model.to_onnx, lambda path: model.to_html("data", "y", path=path)):
        with pytest.raises(FileExistsError, match="holds parquet"):
            save("data")
        with pytest.raises(ValueError, match=r"not what \.csv means"):
            save("out.csv")


def test_the_demo_replaces_only_its_own_files():
    for _ in range(2):
        run("demo --rows 1000")
    write("dtree-demo/holdout.parquet", x=[1])
    assert "would replace" in refusal("demo --rows 1000")
    Path("report.html").write_text("<html>")
    assert "would replace" in refusal("demo --rows 1000 --folder .")


@pytest.mark.parametrize(("classes", "key"), [([False, True], "true"), ([0.0, 1.0], "1")])
def test_json_names_a_class_as_a_file_spells_it(classes, key):
    write("data.parquet", x=[0] * 3, y=[classes[0], *classes])
    run(f'fit data.parquet -t y -o model --pruning none --class-weight {{"{key}":5}}')
    assert dtree.load("model").predict({"x": [0]}).tolist() == classes[1:]


@pytest.mark.parametrize(("form", "name"), [("svg", "a.xml"), ("onnx", "a.pb"), ("rules", "a.md")])
def test_an_ending_that_several_formats_share_will_do_for_each(form, name):
    assert "Cannot write" in refusal(f"export model -o {name}")
    run(f"export model -f {form} -o {name}")
    run(f"export model -f {form} -o {name}")
    Path(name).write_text("Someone's notes.")
    assert "something else" in refusal(f"export model -f {form} -o {name}")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "value",
    ["it's\n", "a\\", "long " * 200, True, -3, 1e-30, -2.5, date(2024, 1, 31), timedelta(1)],
    ids=lambda value: str(value)[:10],
)
def test_any_export_of_one_leaf_replaces_itself(value):
    make = dtree.DecisionTreeRegressor if type(value) is float else dtree.DecisionTreeClassifier
    make().fit({"x": [0, 1], "y": [value] * 2}, "y").save("leaf")
    options = [f"-f {form}" for form in ("rules", "dot", "python")]
    options += [f"-f sql --dialect {dialect}" for dialect in DIALECTS]
    options += [f"-f sql --value {output}" for output in ("leaf", "segment")]
    for i, own in enumerate(options):
        if CliRunner().invoke(main, f"export leaf {own}".split()).exit_code == 0:
            for _ in range(2):
                run(f"export leaf {own} -o {i}.txt")
    assert len(list(Path().glob("*.txt"))) > 6


@pytest.mark.parametrize("notes", ["1\n2\n", "'a','b'\n'c','d'\n", "TRUE story\n", "3 things\n"])
def test_notes_are_not_taken_for_a_constant(notes):
    Path("notes.txt").write_text(notes)
    assert "something else" in refusal("export model -f sql -o notes.txt")

"""Each stated limit holds, and is refused before the rest of the data is read."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dtree
from dtree import DecisionTreeClassifier as Classifier
from dtree.data import survey

N_ROWS = 20_000


@pytest.fixture
def surveyed(monkeypatch):
    """The chunks that a fit scans, of 2,000 rows at most."""
    seen = []

    def survey_chunk(chunk, request):
        seen.append(len(chunk[request.target].values))
        return survey.survey_chunk(chunk, request)

    monkeypatch.setattr("dtree.engine.scanning._MAX_CHUNK_ROWS", 2000)
    monkeypatch.setattr("dtree.data.csv.layout.SPAN_BYTES", 20_000)
    monkeypatch.setattr("dtree.engine.scanning.survey_chunk", survey_chunk)
    return seen


def as_kind(frame, kind, folder):
    if kind == "Dask":
        return dd.from_pandas(frame, npartitions=10)
    if kind == "pandas":
        return frame
    getattr(frame, f"to_{kind}")(path := folder / f"data.{kind}")
    return path


def ordered(n_levels):
    return pd.Categorical(np.arange(N_ROWS), range(n_levels), ordered=True)


@pytest.mark.parametrize("kind", ["pandas", "parquet", "csv", "Dask"])
@pytest.mark.parametrize(
    ("y", "message"),
    [(np.arange(N_ROWS), "over 1,000 distinct values"), (np.arange(N_ROWS) % 3 / 2, "continuous")],
)
def test_a_target_that_is_not_classes(tmp_path, surveyed, kind, y, message):
    data = as_kind(pd.DataFrame({"x": 1, "y": y}), kind, tmp_path)
    with pytest.raises(ValueError, match=message):
        Classifier(n_jobs=1).fit(data, "y")
    assert len(surveyed) == 1


def test_classes_are_counted_over_all_pieces(surveyed):
    x = np.arange(N_ROWS)
    assert len(Classifier(max_depth=1).fit(x[:, None], x // 20).classes_) == 1000
    with pytest.raises(ValueError, match="over 1,000 distinct values"):
        Classifier().fit(x[:, None], (x + 1) // 20)


def test_ordered_levels(surveyed):
    y = np.arange(N_ROWS) >= 12_345
    with pytest.raises(ValueError, match="'x' has over 65,535 ordered levels"):
        Classifier(n_jobs=1).fit({"x": ordered(65_536)}, y)
    assert len(surveyed) == 1
    table = {"x": ordered(65_535)[12_000:13_000]}
    assert Classifier().fit(table, y[12_000:13_000]).score(table, y[12_000:13_000]) == 1


def test_features(tmp_path, surveyed):
    X = np.zeros((2, 20_001), np.float32)
    X[1, 19_999] = 1
    pq.write_table(pa.table([*X.T, [0, 1]], [*map(str, range(20_001)), "y"]), tmp_path / "a")
    with pytest.raises(ValueError, match="20,001 features, and the limit is 20,000"):
        Classifier().fit(tmp_path, "y")
    assert not surveyed
    assert Classifier().fit(X[:, :-1], [0, 1]).feature_importances_[-1] == 1


def test_depth_has_no_limit(tmp_path):
    x = np.arange(3000)
    Classifier(max_depth=None).fit(x[:, None], x % 2).save(tmp_path / "model")
    model = dtree.load(tmp_path / "model")
    assert model.get_depth() == 2999
    assert (model.predict(x[:, None]) == x % 2).all()


def test_a_line_of_csv(tmp_path):
    (path := tmp_path / "data.csv").write_text(f"x,y\n{'a' * 10**6},0\nb,1\n")
    assert Classifier().fit(path, "y").get_n_leaves() == 2
    path.write_text(f"x,y\nb,1\n{'a' * 10**7},0\n")
    with pytest.raises(ValueError, match="line of over 1 MB"):
        Classifier().fit(path, "y")

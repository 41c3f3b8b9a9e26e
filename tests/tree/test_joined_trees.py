"""An ensemble's many small trees share their arrays in a file."""

import json
import zipfile

import numpy as np
import pytest
from helpers import assert_same_tree

import dtree
from dtree.tree import file_format

X = np.random.default_rng(0).random((300, 3))


@pytest.fixture(scope="module")
def model():
    return dtree.GradientBoostingClassifier(n_estimators=10).fit(
        X, (2 * X[:, 0] + 2 * X[:, 1]).astype(int)
    )


@pytest.mark.parametrize(("most_apart", "format"), [(39, 2), (40, 1)])
def test_the_trees_come_back_whole(model, most_apart, format, tmp_path, monkeypatch):
    monkeypatch.setattr(file_format, "_MOST_APART", most_apart)
    model.save(path := tmp_path / "model.dtree")
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("model.json"))["format"] == format
        assert (len(archive.filelist) < 80) == (format == 2)
    loaded = dtree.load(path)
    for found, expected in zip(loaded.trees_, model.trees_, strict=True):
        assert_same_tree(found, expected)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("change", [[1, 0], [1, -1], [-(10**6), 10**6]])
def test_wrong_sizes_are_refused(model, change, tmp_path, monkeypatch):
    encode = file_format._Writer.encode

    def damaged(writer, value):
        if isinstance(value, np.ndarray) and value.shape == (40,) and value.dtype == np.int64:
            value = value + np.pad(change, (0, 38))
        return encode(writer, value)

    monkeypatch.setattr(file_format, "_MOST_APART", 0)
    monkeypatch.setattr(file_format._Writer, "encode", damaged)
    model.save(path := tmp_path / "model.dtree")
    with pytest.raises(ValueError, match="damaged"):
        dtree.load(path)

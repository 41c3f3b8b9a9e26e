"""Model files that are damaged, or made to do harm."""

import json
import pickle
import zipfile
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from helpers import awkward_table

import dtree

TABLE = awkward_table(0, 200, 3).assign(day=np.arange(200).astype("M8[D]"))
MODELS = [
    ("DecisionTreeClassifier", {"missing": "surrogate", "cv": 2, "priors": [0.2, 0.3, 0.5]}),
    ("DecisionTreeRegressor", {"missing": "fractional", "validation": 0.3}),
    ("DecisionTreeClassifier", {"criterion": "logworth", "max_branches": 3}),
    ("RandomForestClassifier", {"n_estimators": 2}),
    ("GradientBoostingClassifier", {"n_estimators": 2}),
]
ODD_VALUES = [
    None, True, -1, 0, 1, 3, 2**31, 2**70, 0.5, float("nan"), "", "nominal", "float", "<f8", "|O",
    "\x1b[2J", [], [0], [[]], {}, {"tuple": []}, {"objects": [None]}, {"array": ["0", "<i4", [-1]]},
]  # fmt: skip


@cache
def fitted(number):
    name, parameters = MODELS[number]
    return getattr(dtree, name)(max_depth=3, **parameters).fit(TABLE, "y")


def unpack(model, path):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("model.json")), members


def pack(header, members, path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in {**members, "model.json": json.dumps(header)}.items():
            archive.writestr(name, data)
    return path


def places(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, list | dict):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def arrays(header):
    return [holder[key] for holder, key in places(header) if key == "array"]


def change_json(rng, header, members):
    found = list(places(header))
    (holder, key), (other, other_key) = (found[i] for i in rng.integers(len(found), size=2))
    choices = [ODD_VALUES[rng.integers(len(ODD_VALUES))]] * 3 + [other[other_key]]
    holder[key] = json.loads(json.dumps(choices[rng.integers(4)]))
    if rng.random() < 0.15:
        del holder[key]


def change_array(rng, header, members):
    filled = [array for array in arrays(header) if all(array[2])]
    name, dtype, shape = filled[rng.integers(len(filled))]
    data = pa.CompressedInputStream(pa.BufferReader(members[name]), "zstd").read()
    values = np.frombuffer(data, dtype).copy()
    at, kind = rng.integers(len(values)), values.dtype.kind
    extremes = [np.nan, np.inf, 1e308] if kind == "f" else [2**15 - 1, 2**31 - 1, -(2**63)]
    near = [values[at].item() + 1, values[at].item() - 1, rng.choice(values).item(), 0, -1, -2]
    choices = near + extremes
    values[at] = np.array(choices[rng.integers(len(choices))]).astype(dtype)
    if rng.random() < 0.1:
        shape[0] -= 1
    members[name] = pa.compress(values.tobytes(), "zstd", asbytes=True)


def assert_refused_or_usable(path):
    """A change that leaves the model well formed cannot be detected, but must do no harm."""
    try:
        model = dtree.load(path)
    except ValueError as error:
        assert path.name in str(error)
        return False
    trees = model._predictor.trees
    try:
        ends = model.apply(TABLE).reshape(len(TABLE), -1)
    except ValueError as error:  # Its features now have other names or types.
        assert "column" in str(error).lower()
        return True
    assert ((ends >= 0) & (ends < [tree.n_nodes for tree in trees])).all()
    assert len(model.predict(TABLE)) == len(TABLE)
    assert len(model.feature_importances_) == model.n_features_in_
    if hasattr(model, "to_text"):
        assert "\x1b" not in model.to_text()
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("change", [change_json, change_array])
@pytest.mark.parametrize("number", range(len(MODELS)))
def test_changed_contents_are_refused_or_harmless(tmp_path, number, change):
    header, members = unpack(fitted(number), tmp_path / "model")
    loaded = []
    for seed in range(60):
        changed = json.loads(json.dumps(header)), dict(members)
        change(np.random.default_rng(seed), *changed)
        loaded.append(assert_refused_or_usable(pack(*changed, tmp_path / "changed")))
    assert any(loaded) and not all(loaded)


def test_changed_bytes_are_refused_or_change_nothing(tmp_path):
    fitted(0).save(path := tmp_path / "model")
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for at in rng.integers(len(whole), size=100):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :]):
            path.write_bytes(data)
            if assert_refused_or_usable(path):
                assert dtree.load(path).to_text() == fitted(0).to_text()


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "model"
    header, members = unpack(fitted(0), path)
    with pytest.raises(ValueError, match="Upgrade dask-dtree"):
        dtree.load(pack(header | {"format": 3}, members, path))
    header["content"]["dict"][0][1] = "load"
    with pytest.raises(ValueError, match="not a dtree model"):
        dtree.load(pack(header, members, path))
    path.write_bytes(pickle.dumps(fitted(0)))
    with pytest.raises(ValueError, match="not a dtree model"):
        dtree.load(path)


def test_a_small_file_cannot_claim_a_huge_model(tmp_path):
    header, members = unpack(fitted(0), path := tmp_path / "model")
    arrays(header)[1][:] = arrays(header)[0]
    with pytest.raises(ValueError, match="invalid array"):
        dtree.load(pack(header, members, path))
    arrays(header)[0][2] = [2**40]
    with pytest.raises(ValueError, match="limit is 16 GiB"):
        dtree.load(pack(header, members, path))


def test_a_model_past_the_limit_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("dtree.tree.file_format.MAX_MODEL_BYTES", 100)
    with pytest.raises(ValueError, match="limit"):
        fitted(0).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())

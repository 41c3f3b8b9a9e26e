"""Rules, read back from their text, against `apply`."""

import ast
import operator
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from random_trees import COLUMNS, chain_model, random_model, rows_for

import dtree
from dtree.datasets import make_loans
from dtree.report.conditions import quoted

SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


class Reader:
    """Does to one row what a person would who followed the printed rules."""

    def __init__(self, model):
        self.features = {feature.name: feature for feature in model.tree_.features}
        self.strings, rules = {}, model.rules()
        self.rules = {
            rule.node: [self.mask(text).strip("()").split(" or ") for text in rule.conditions]
            for rule in rules
        }
        self.tree, self.notes = model.tree_, {}
        for note in rules.notes:
            if found := re.match(r"At \[(\d+)\], if .*?: (.*)", self.mask(note), re.S):
                self.notes[int(found[1])] = found[2].split("\n  else: ")

    def mask(self, text):
        def word(match):
            self.strings[f"§{len(self.strings)}"] = ast.literal_eval(match[0])
            return f"§{len(self.strings) - 1}"

        return STRING.sub(word, text)

    def value(self, row, word):
        feature = self.features[self.strings.get(word, word)]
        value = row[feature.name]
        unknown = value != value or (feature.is_category and value not in feature.levels)
        return feature, None if unknown else value

    def threshold(self, feature, text):
        if feature.kind == "duration":
            return pd.Timedelta(int(Decimal(text[:-2]) * 10**9))
        if feature.kind in ("date", "time", "timestamp"):
            moment = pd.Timestamp(text)
            return moment if feature.kind == "timestamp" else getattr(moment, feature.kind)()
        return float(text) if feature.kind == "float" else Decimal(text)

    def holds(self, row, text):
        if found := re.fullmatch(r"(\S+) is (not )?missing", text):
            return (self.value(row, found[1])[1] is None) != bool(found[2])
        if found := re.fullmatch(r"(\S+) (=|!=|in|not in) \{?(.*?)\}?", text):
            value = self.value(row, found[1])[1]
            listed = str(value) in [self.strings.get(word, word) for word in found[3].split(", ")]
            return value is not None and listed == (found[2] in ("=", "in"))
        parts = re.split(r" ([<>]=?) ", text)
        at = 2 if len(parts) == 5 else 0
        feature, value = self.value(row, parts[at])
        terms = [
            value if i == at else self.threshold(feature, parts[i]) for i in range(0, len(parts), 2)
        ]
        return value is not None and all(
            SIGNS[sign](a, b) for sign, a, b in zip(parts[1::2], terms, terms[1:], strict=False)
        )

    def is_sent(self, row, to, from_itself):
        *steps, fallback = self.notes[to if from_itself else self.tree.parent[to]]
        for option in "; ".join(steps).split("; "):
            condition, child = option.split(" → ")
            if self.holds(row, condition):
                return child == f"[{to}]"
        return fallback.endswith((f"[{to}]", "by its weight"))

    def meets(self, row, node, alternatives):
        name = re.search(r"(?:^|<=? )(§\d+|[a-z]+)\b", alternatives[0])[1]
        for text in alternatives:
            text, _, sent = text.removesuffix(" in part").partition(" when sent to ")
            sent = [int(to) for to in re.findall(r"\d+", sent)]
            # An inner node's own rule ends by asking that the row be left there.
            stays = node in self.notes and self.value(row, name)[0] is self.split_feature(node)
            if self.holds(row, f"{name} is missing" if text == "missing" else text) and all(
                self.is_sent(row, to, stays and i == len(sent) - 1) for i, to in enumerate(sent)
            ):
                return True
        return False

    def split_feature(self, node):
        return self.tree.features[self.tree.split_feature[node]]

    def nodes(self, row):
        return [
            node
            for node, conditions in self.rules.items()
            if all(self.meets(row, node, alternatives) for alternatives in conditions)
        ]


@pytest.mark.parametrize("seed", range(8))
def test_each_row_meets_the_one_rule_of_its_node(seed):
    # With few features, paths meet the same one again, and conditions must merge.
    names = list(COLUMNS) if seed % 2 else ["grade", "code", "rate", "select"]
    model, rows = random_model(seed, names), rows_for(names, seed, 150)
    reader = Reader(model)
    assert [reader.nodes(row) for row in rows.to_pylist()] == model.apply(rows)[:, None].tolist()


def test_a_shared_row_meets_the_rules_of_all_the_nodes_that_it_reaches():
    model, rows = random_model(1, n_classes=0, spread=True), rows_for(COLUMNS, 1, 60)
    reader, tree = Reader(model), model.tree_
    met = [reader.nodes(row) for row in rows.to_pylist()]
    assert max(map(len, met)) > 1
    for node in np.flatnonzero(np.isin(np.arange(tree.n_nodes), list(reader.rules)))[::3]:
        marker = type(tree)(**tree.__getstate__() | {"value": np.eye(tree.n_nodes)[:, [node]]})
        reached = model._with_state(tree_=marker).predict(rows) > 0
        assert reached.tolist() == [node in nodes for nodes in met]


def test_conditions_merge_to_one_a_feature():
    model = dtree.DecisionTreeClassifier(max_depth=8).fit(make_loans(3000), "status")
    rules = model.rules()
    assert [rule.node for rule in rules] == np.flatnonzero(model.tree_.is_leaf).tolist()
    assert sum(rule.rows for rule in rules) == 3000
    for rule in rules:
        for name in model.feature_names_in_:
            assert sum(bool(re.search(rf"\b{name}\b", c)) for c in rule.conditions) <= 1
    frame = rules.to_frame()
    assert list(frame) == ["node", "condition", "prediction", "rows", "p_defaulted", "p_repaid"]
    assert frame["prediction"].tolist() == model.nodes()["prediction"][frame["node"]].tolist()
    assert str(rules).startswith(f"[{rules[0].node}] ")
    assert rules == model.rules()


def test_rules_of_a_single_leaf_and_of_a_very_deep_tree():
    leaf = dtree.DecisionTreeRegressor().fit({"x": [1, 2]}, [5.0, 5.0])
    assert str(leaf.rules()) == "[0] 5 (2 rows)\n   if all rows"
    assert chain_model(1500).rules()[-2].conditions == ("1498 <= x < 1499",)


@pytest.mark.parametrize("text", ["a and b", "or", "missing", "a, b", "x\x1b[0m", "", "a < 1"])
def test_text_that_could_be_misread_is_quoted(text):
    assert quoted(text) == repr(text)

"""The splits that are worth trying at a node of a sketch."""

import heapq
import math
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from dtree.criteria import Gini, Misclassification
from dtree.data.schema import Schema
from dtree.engine.dataset import Dataset
from dtree.grow.plan import Sample
from dtree.sketch.fitting import Fitted, Space, TermFitter
from dtree.sketch.judging import N_TERM_CODES, Cut, Judge
from dtree.sketch.sample import draw, strides_of
from dtree.splits.settings import Settings
from dtree.tree.terms import Term

# For each number that it fits, a term must beat the best single feature by this share of that
# one's gain, and by what noise could give.
_CLEAR_SHARE = 0.02
_FEWEST_FOR_A_TERM = 20


@dataclass(frozen=True)
class Freedom:
    """What a sketch may try, beyond each node's best split on one feature."""

    n_candidates: int = 1
    max_terms: int = 1
    linear: tuple[int, ...] = ()  # The features that linear terms may use.
    spaces: tuple[Space, ...] = ()

    @property
    def sources(self) -> list[int]:
        return sorted({*self.linear, *(i for space in self.spaces for i in space.sources)})


class Question(NamedTuple):
    cut: Cut
    is_best: bool = True  # Of its feature's cuts in the node, by the fit's criterion.
    fitted: Fitted | None = None  # If it is a term's, whose codes it cuts.
    charge: float = 0.0

    @property
    def term(self) -> Term | None:
        return self.fitted.term if self.fitted else None

    @property
    def key(self) -> Hashable:
        return self.fitted or self.cut.feature, self.cut.goes_right.tobytes()


class Node(NamedTuple):
    rows: np.ndarray
    path: frozenset[Hashable]  # The same rows are reached by the same answers in any order.
    depth: int
    seed: int


class Candidates:
    def __init__(
        self, dataset: Dataset, settings: Settings, sample: Sample, freedom: Freedom
    ) -> None:
        schema, self.freedom = dataset.schema, freedom
        drawn = draw(dataset, sample, settings.class_weights, freedom.sources)
        self.root = Node(np.arange(len(drawn.lots), dtype=np.uint32), frozenset(), 0, sample.seed)
        self.weights = drawn.weights * drawn.shares
        for factors in (settings.class_weights, settings.split_weights):
            self.weights = self.weights * (1 if factors is None else factors[drawn.targets])
        settings = _for_sample(settings, schema, sample)
        self.judge = self.proposer = Judge(schema, settings, drawn)
        # Most cuts change no majority, so a count of mistakes would propose too few.
        smooth = settings
        if isinstance(settings.criterion, Misclassification):
            smooth = settings.replace(criterion=Gini(), needs_gain=False)
            self.proposer = Judge(schema, smooth, drawn)
        self.settings = self.judge.plan.settings
        if freedom.sources and self.weights.any():
            self.fitter = TermFitter(drawn, freedom.sources, self.weights, schema.n_classes > 0)
            kinds = [settings] if smooth is settings else [smooth, settings]
            self.term_judges = [Judge.of_terms(schema, own, drawn) for own in kinds]
        self._known: dict[Hashable, Any] = {}

    def forget(self) -> None:
        self._known.clear()

    def children(self, node: Node, question: Question) -> list[Node]:
        codes = (
            self._term_codes(question.fitted, node.rows)
            if question.fitted
            else self.judge.column(question.cut.feature).take(node.rows)
        )
        right, key = question.cut.goes_right.take(codes), question.key
        return [
            Node(
                node.rows[side], node.path | {(key, i)}, node.depth + 1, (3 * node.seed + i) % 2**61
            )
            for i, side in enumerate((~right, right))
        ]

    def impurity(self, node: Node) -> float:
        if node.path not in self._known:
            self._known[node.path] = self.judge.impurity(node.rows)
        return self._known[node.path]

    def can_split(self, node: Node) -> bool:
        enough = max(self.settings.min_samples_split, 2 * self.settings.min_samples_leaf)
        return len(node.rows) >= enough and self.impurity(node) > 0

    def best(self, node: Node, judge: Judge) -> tuple[Cut | None, np.ndarray]:
        """The node's best cut on one feature, and each feature's gain."""
        if (key := (node.path, judge is self.judge)) not in self._known:
            self._known[key] = judge.best_cut(node.rows, node.seed), judge.gains.copy()
        return self._known[key]

    def at(self, node: Node, width: int, with_terms: bool) -> list[Question]:
        """The best split, those of a greedy tree of `width` splits on the rows, and any terms."""
        best = self.best(node, self.judge)[0]
        found = [Question(best)] if best else []
        for cut in self._greedy_cuts(node, width) if width > 1 else ():
            found += self._asked_at(node, cut)
        if with_terms and self.freedom.sources and len(node.rows) >= _FEWEST_FOR_A_TERM:
            if (key := (node.path, "terms", 1 + width // 3)) not in self._known:
                self._known[key] = self._terms(node, key[-1])
            found += self._known[key]
        distinct: dict[Hashable, Question] = {}
        for question in found:
            distinct.setdefault(question.key, question)
        return list(distinct.values())

    def beside(self, node: Node, question: Question | None, share: float) -> list[Question]:
        """The cuts on one feature that lie this share of its bins to either side."""
        if question is None or question.fitted or not question.cut.edge:
            return []
        feature, edge, n_codes = *question.cut[:2], len(question.cut.goes_right)
        step = round(share * n_codes)
        edges = [own for own in (edge - step, edge + step) if step and 1 < own < n_codes]
        cuts = [self.proposer.best_cut(node.rows, node.seed, feature, own) for own in edges]
        return [Question(cut, False) for cut in cuts if cut and cut.edge]

    def _greedy_cuts(self, node: Node, n_cuts: int) -> list[Cut]:
        waiting: list[tuple[float, int, Cut, Node]] = []
        cuts: list[Cut] = []
        turns, fresh = count(), [node]
        while len(cuts) < n_cuts:
            for own in filter(self.can_split, fresh):
                if cut := self.best(own, self.proposer)[0]:
                    heapq.heappush(waiting, (-cut.gain, next(turns), cut, own))
            if not waiting:
                break
            *_, cut, own = heapq.heappop(waiting)
            cuts.append(cut)
            fresh = self.children(own, Question(cut))
        return cuts

    def _asked_at(self, node: Node, cut: Cut) -> list[Question]:
        """A cut from lower down, as it would be here, where there are more levels and gaps."""
        directions = self.settings.directions
        complete = self.judge.column(cut.feature).take(node.rows).all()
        if cut.edge and complete and not (len(directions) and directions[cut.feature]):
            return [Question(cut, False)]
        own = self.judge.best_cut(node.rows, node.seed, cut.feature, cut.edge)
        own = own or self.proposer.best_cut(node.rows, node.seed, cut.feature, cut.edge)
        return [Question(own, not cut.edge)] if own else []

    def _term_codes(self, fitted: Fitted, rows: np.ndarray) -> np.ndarray:
        """Even bins, with an edge at the cut that was fitted."""
        with np.errstate(all="ignore"):
            steps = (self.fitter.values(fitted.term, rows) - fitted.cut) / fitted.span
        codes = (steps * N_TERM_CODES + N_TERM_CODES // 2).clip(1, N_TERM_CODES - 1)
        return np.where(codes == codes, codes, 0).astype(np.uint8)

    def _terms(self, node: Node, n_pairs: int) -> list[Question]:
        """Those that clearly beat the best single feature, and any term with fewer numbers."""
        freedom, (single, gains) = self.freedom, self.best(node, self.proposer)
        fitted = [own for space in freedom.spaces for own in self.fitter.distance(node.rows, space)]
        if len(sources := sorted(freedom.linear, key=lambda i: -gains[i])) > 1:
            fitted += self.fitter.linear(node.rows, sources, freedom.max_terms, n_pairs)
        rivals, found = [(0, single.gain if single else 0.0)], []
        for own in sorted(fitted, key=attrgetter("n_more")):
            codes = self._term_codes(own, node.rows)
            for judge in self.term_judges:
                judge.codes[node.rows, 0] = codes
            cut, charge = self._clear_cut(node, own.n_more, rivals)
            if cut and not codes.all():
                # A column with gaps must add its values to a term, and not just those gaps.
                known = node._replace(rows=node.rows[codes > 0])
                alone = self.proposer.best_cut(known.rows, node.seed)
                if not self._clear_cut(known, own.n_more, [(0, alone.gain if alone else 0.0)])[0]:
                    continue
            if cut:
                rivals.append((own.n_more, cut.gain))
                if cut := self.term_judges[-1].best_cut(node.rows, node.seed):
                    found.append(Question(cut, True, own, charge))
        return found

    def _clear_cut(
        self, node: Node, n_more: int, rivals: list[tuple[int, float]]
    ) -> tuple[Cut | None, float]:
        """The cut and charge of the term last coded, if it clearly beats each simpler rival."""
        cut = self.term_judges[0].best_cut(node.rows, node.seed) if len(node.rows) else None
        if cut is None:
            return None, 0.0
        noise = self.noise(node, len(self.freedom.sources))
        price = noise * max(self.proposer.impurity(node.rows) - cut.gain, 0)
        for fewer, gain in rivals:
            if fewer < n_more and cut.gain <= gain + (n_more - fewer) * (
                price + _CLEAR_SHARE * gain
            ):
                return None, 0.0
        return cut, price * n_more

    def noise(self, node: Node, n_columns: int = 1) -> float:
        """The share of a node's impurity that one number, fitted to the best of so many columns,
        may remove by chance. It is the price in Chen and Chen's extended BIC."""
        weights = self.weights[node.rows] / self.weights[node.rows].max()
        n_rows = weights.sum() ** 2 / (weights**2).sum()  # As many equal rows are worth.
        return math.log(max(n_rows, 3) * n_columns**2) / n_rows


def _for_sample(settings: Settings, schema: Schema, sample: Sample) -> Settings:
    """Limits on rows are in the sample's. One that is drawn weighs as all that it stands for."""
    strides = strides_of(schema)
    rows = schema.class_rows if schema.n_classes else schema.n_used
    rate = (rows / strides).sum() / schema.n_used
    return settings.replace(
        largest_factor=sample.largest_factor * int(strides.max()),
        min_samples_leaf=math.ceil(settings.min_samples_leaf * rate),
        min_samples_split=math.ceil(settings.min_samples_split * rate),
    )

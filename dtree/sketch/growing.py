"""Grows a tree as its sketch says, on a table that has the sketch's terms as columns."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from dtree.data.bins import quantile_bins
from dtree.derive.stage import Derivation, Derived, DerivedColumn, derive
from dtree.engine.progress import Progress
from dtree.grow.level_wise.guided import Guide, grow_guided
from dtree.grow.plan import Sample
from dtree.grow.planning import make_plan
from dtree.grow.trees import grow
from dtree.native.numerics import hashes
from dtree.sketch.candidates import Candidates, Freedom, Node
from dtree.sketch.search import Sketch, sketch
from dtree.splits.settings import UNLIMITED, Settings
from dtree.tree.features import Feature
from dtree.tree.keys import float_keys
from dtree.tree.terms import Term
from dtree.tree.tree import Tree

MOST_SKETCHED_LEAVES = 32  # Below these, a larger tree grows greedily on single features.
_N_BINS = 255
# A forest's terms come from the nodes of this many small trees, each on half of the columns.
_POOL_SKETCHES, _POOL_LEAVES = 8, 5

Terms = dict[Term, np.ndarray]  # With their values in the nodes that they were fitted to.


def grow_sketched(
    table: Derived,
    settings: Settings,
    sample: Sample,
    freedom: Freedom,
    progress: Progress,
    *,
    chooses_size: bool,
) -> tuple[Tree, Derived]:
    """The tree, and the table that it is in the terms of. Only the sample's rows shape either."""
    progress.stage("Sketching")
    candidates = Candidates(table.dataset, settings, sample, freedom)
    most = min(settings.max_leaf_nodes or UNLIMITED, MOST_SKETCHED_LEAVES)
    is_wary = chooses_size or bool(freedom.sources)
    terms: Terms = {}
    guide = _guide(sketch(candidates, most, is_wary), candidates, candidates.root, terms)
    n_plain = len(table.dataset.schema.features)
    del candidates
    greedy = None
    # A tree that chooses its size is judged by held-out rows, not by its full growth.
    if (freedom.n_candidates > 1 and not chooses_size) or guide is None:
        (greedy,) = grow(table.dataset, settings, [sample], progress)
        if guide is None:
            return greedy, table
    extended = _with_terms(table, terms)
    settings = settings.replace(
        largest_factor=sample.largest_factor,
        max_features=UNLIMITED if settings.max_features >= n_plain else settings.max_features,
        directions=np.pad(settings.directions, (0, len(terms) * bool(len(settings.directions)))),
    )
    plan = make_plan(extended.dataset.schema, settings)
    tree = grow_guided(extended.dataset, plan, sample, guide, len(terms), progress)
    # What was best on a sample and at the bins' edges need not be so on all the values.
    if greedy is not None and _rank(greedy) <= _rank(tree):
        return greedy, table
    return tree, extended


def with_pooled_terms(
    table: Derived, settings: Settings, seed: int, freedom: Freedom, progress: Progress
) -> Derived:
    """The table with terms for a forest, whose nodes draw them as they do any other feature."""
    progress.stage("Fitting terms")
    settings = settings.replace(max_features=UNLIMITED, random_cuts=False, rows_to_rank_level=0)
    candidates = Candidates(table.dataset, settings, Sample(seed), freedom)
    terms: Terms = {}
    every = candidates.root
    for number in range(_POOL_SKETCHES):
        own = int(hashes(seed, np.array([number]))[0])
        order = np.argsort(hashes(own, np.arange(len(freedom.linear))))
        linear = tuple(freedom.linear[i] for i in order[: max(len(order) // 2, freedom.max_terms)])
        candidates.forget()
        candidates.freedom = replace(freedom, linear=linear)
        candidates.root = every._replace(rows=every.rows[hashes(own, every.rows) % 3 > 0], seed=own)
        _guide(
            sketch(candidates, _POOL_LEAVES, False, horizon=1), candidates, candidates.root, terms
        )
    return _with_terms(table, terms)


def with_all_terms(trees: Sequence[Tree], table: Derived) -> tuple[list[Tree], Derived]:
    """Trees that grew on a table and each added terms, and that table, all with every term."""
    shared = table.dataset.schema.features
    terms = list(dict.fromkeys(own for tree in trees for own in tree.features[len(shared) :]))
    if not terms:
        return list(trees), table
    features, widened = (*shared, *terms), []
    places = {term: place for place, term in enumerate(terms, len(shared))}
    for tree in trees:
        own = [*range(len(shared)), *(places[term] for term in tree.features[len(shared) :])]
        widened.append(Derived(table.dataset, features, np.array(own)).restore(tree))
    for i, term in enumerate(terms):
        assert term.recipe is not None
        sources = tuple(table.places[list(term.recipe.sources)].tolist())
        terms[i] = replace(term, recipe=replace(term.recipe, sources=sources))
    return widened, _extended(table, terms)


def without_unused_terms(tree: Tree) -> Tree:
    """Pruning leaves some."""
    kept = np.array([not isinstance(feature.recipe, Term) for feature in tree.features])
    kept[tree.splits["feature"]] = True
    if kept.all():
        return tree
    splits = tree.splits.copy()
    splits["feature"] = kept.cumsum()[splits["feature"]] - 1
    return replace(tree, features=tuple(compress(tree.features, kept)), splits=splits)


def _rank(tree: Tree) -> tuple[float, int]:
    """Its training impurity, as far as rounding lets that tell, and then its size."""
    costs = tree.weight * tree.impurity
    return round(tree.ending(costs).sum() / (costs[0] or 1), 12), tree.n_leaves


def _guide(drawn: Sketch | None, candidates: Candidates, node: Node, terms: Terms) -> Guide | None:
    """Terms take the places after the table's features, in the order that they join `terms`."""
    if drawn is None:
        return None
    question, feature = drawn.question, drawn.question.cut.feature
    if term := question.term:
        terms.setdefault(term, candidates.fitter.values(term, node.rows))
        feature = len(candidates.judge.bins.mask) + list(terms).index(term)
    below = zip(drawn.children, candidates.children(node, question), strict=True)
    children = tuple(_guide(own, candidates, child, terms) for own, child in below)
    return Guide(feature, 0 if question.is_best else question.cut.edge, children)


def _with_terms(table: Derived, terms: Terms) -> Derived:
    if not terms:
        return table
    columns = [
        _column(term, values, table.dataset.schema.features) for term, values in terms.items()
    ]
    dataset = derive(table.dataset, [Derivation(columns)]).dataset
    return replace(_extended(table, [column.feature for column in columns]), dataset=dataset)


def _extended(table: Derived, terms: Sequence[Feature]) -> Derived:
    places = np.append(table.places, len(table.features) + np.arange(len(terms)))
    return replace(table, features=(*table.features, *terms), places=places)


def _column(term: Term, values: np.ndarray, features: Sequence[Feature]) -> DerivedColumn:
    name = term.text([features[i] for i in term.sources])
    while name in (feature.name for feature in features):
        name += "'"
    feature = Feature(name, "float", "float64", recipe=term)
    lows = quantile_bins(np.sort(values[~np.isnan(values)]), _N_BINS, feature)
    # Rows outside the sample may have any value.
    lows[0], top = float_keys(np.array([-np.inf, np.inf]))
    return DerivedColumn(feature, lows, int(top))

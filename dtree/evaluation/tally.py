"""What workers send back from one pass over labelled rows: sums that merge, of bounded size."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dtree.engine.merging import add_up
from dtree.evaluation import adding
from dtree.evaluation.adding import HIGHEST, LOWEST, OCTAVES
from dtree.predict.labelled import Labelled
from dtree.predict.predictor import Predictor

# Scores are kept one by one up to this many (rows x classes), and in a histogram beyond.
EXACT_SCORES = 400_000
_HISTOGRAM_BINS = 2**17  # For all classes together.
_LEAST_PROBABILITY = np.finfo(float).eps
_UNWEIGHTED = np.empty(0)


class Scores(NamedTuple):
    """Rows' probabilities, kept exactly."""

    scores: np.ndarray  # (rows, classes)
    target: np.ndarray
    weights: np.ndarray


@dataclass
class ClassTally:
    """A tree that sends each row to one node needs only the first three fields."""

    node_rows: np.ndarray  # (nodes, classes); an ensemble counts as one node.
    node_weights: np.ndarray
    node_squares: np.ndarray  # The sums of squared weights.
    confusion: np.ndarray | None = None  # (predicted, true)
    losses: np.ndarray | None = None  # `loss_moments` of the squared error and log loss.
    scores: Scores | np.ndarray | None = None  # Or their histogram.


class ErrorTally(NamedTuple):
    sums: np.ndarray  # (nodes, N_SUMS)
    products: np.ndarray  # (N_TERMS, N_TERMS)


def null_scores(predictor: Predictor) -> np.ndarray:
    """What the model would answer with no splits: its training rows' class shares, or mean."""
    scores = np.array([sum(predictor.root_values) if predictor.base is None else predictor.base])
    return (predictor.link(scores) if predictor.link else scores)[0]


def end_nodes(predictor: Predictor, rows: Labelled) -> tuple[np.ndarray, int]:
    """The node where each row ends, and the number of nodes."""
    if predictor.is_ensemble:
        return np.zeros(len(rows.target), np.int64), 1
    return predictor.apply(rows.chunk, len(rows.target)), predictor.trees[0].n_nodes


def _readonly(values: np.ndarray | None) -> np.ndarray:
    """One array type for the kernels, whoever owns the memory."""
    view = np.ascontiguousarray(_UNWEIGHTED if values is None else values).view()
    view.flags.writeable = False
    return view


def tally_errors(predictor: Predictor, rows: Labelled) -> ErrorTally:
    predicted = (
        None if predictor.ends_in_one_node else predictor.predict(rows.chunk, len(rows.target))
    )
    return sum_errors(predictor, rows, *end_nodes(predictor, rows), predicted)


def sum_errors(
    predictor: Predictor, rows: Labelled, nodes: np.ndarray, n_nodes: int, by_row: np.ndarray | None
) -> ErrorTally:
    """With no predictions `by_row`, they are those of the rows' nodes."""
    predicted, by_node = predictor.node_predictions if by_row is None else by_row, by_row is None
    sums, null = np.zeros((n_nodes, adding.N_SUMS)), float(null_scores(predictor)[0])
    target, weights = _readonly(rows.target.astype(float, copy=False)), _readonly(rows.weights)
    products = np.zeros((adding.N_TERMS, adding.N_TERMS))
    adding.add_errors(nodes, _readonly(predicted), by_node, target, weights, null, sums, products)
    return ErrorTally(sums, products + np.tril(products, -1).T)


def merge_errors(parts: list[ErrorTally]) -> ErrorTally:
    return ErrorTally(*(add_up(list(own)) for own in zip(*parts, strict=True)))


def tally_classes(
    predictor: Predictor, rows: Labelled, factors: np.ndarray | None = None
) -> ClassTally:
    """`factors` multiply the weights of each class's rows."""
    assert predictor.classes is not None
    if factors is not None:
        own = factors[rows.target]
        rows = rows._replace(weights=own if rows.weights is None else own * rows.weights)
    n_classes, (nodes, n_nodes) = len(predictor.classes), end_nodes(predictor, rows)
    counts, sums = _cross(nodes, rows, (n_nodes, n_classes))
    tally = ClassTally(counts, sums, sums)
    if rows.weights is not None:
        tally.node_squares = _cross(nodes, rows._replace(weights=rows.weights**2), counts.shape)[1]
    if predictor.ends_in_one_node:
        return tally
    scores = predictor.scores(rows.chunk, len(nodes))
    weights = np.ones(len(nodes)) if rows.weights is None else rows.weights
    tally.confusion = _cross(predictor.decide(scores), rows, (n_classes, n_classes))[1]
    own = scores.take(np.arange(0, scores.size, n_classes) + rows.target)
    losses = row_losses(own, np.einsum("ij,ij->i", scores, scores))
    tally.losses = loss_moments(losses, weights, weights * weights)
    kept = Scores(scores, rows.target, weights)
    tally.scores = kept if scores.size <= EXACT_SCORES else _histogram(kept)
    return tally


def row_losses(own: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Squared error and log loss, from the true class's probability and all classes' squares."""
    return np.stack(
        [np.maximum(squares - 2 * own + 1, 0), -np.log(np.clip(own, _LEAST_PROBABILITY, 1))]
    )


def loss_moments(losses: np.ndarray, weights: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """For each row of losses, the sums of w x loss, w² x loss and (w x loss)²."""
    sums = [np.einsum("ij,j", losses, own) for own in (weights, squares)]
    return np.column_stack([*sums, np.einsum("ij,ij,j->i", losses, losses, squares)])


def _cross(
    groups: np.ndarray, rows: Labelled, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and weight of each group and class."""
    counts, weights = np.zeros(shape, np.int64), np.zeros(shape)
    adding.add_classes(groups, _readonly(rows.target), _readonly(rows.weights), counts, weights)
    return counts, counts.astype(float) if rows.weights is None else weights


def _histogram(kept: Scores) -> np.ndarray:
    n_classes = kept.scores.shape[1]
    bits = max((_HISTOGRAM_BINS // (2 * OCTAVES * max(n_classes, 2))).bit_length() - 1, 3)
    histogram = np.zeros((n_classes, 2 * OCTAVES << bits, 4))
    histogram[..., LOWEST], histogram[..., HIGHEST] = np.inf, -np.inf
    adding.add_scores(*map(_readonly, kept), bits, histogram)
    return histogram


def merge_classes(parts: list[ClassTally]) -> ClassTally:
    def total(name: str) -> np.ndarray:
        return add_up([getattr(part, name) for part in parts])

    merged = ClassTally(total("node_rows"), total("node_weights"), total("node_squares"))
    if parts[0].scores is not None:
        merged.confusion, merged.losses = total("confusion"), total("losses")
        merged.scores = _merge_scores([part.scores for part in parts])
    return merged


def _merge_scores(parts: list[Scores | np.ndarray | None]) -> Scores | np.ndarray:
    histograms = [part for part in parts if isinstance(part, np.ndarray)]
    if exact := [part for part in parts if isinstance(part, Scores)]:
        joined = Scores(*map(np.concatenate, zip(*exact, strict=True)))
        if not histograms and joined.scores.size <= EXACT_SCORES:
            return joined
        histograms.append(_histogram(joined))
    merged = histograms[0].copy()
    for histogram in histograms[1:]:
        merged[..., :LOWEST] += histogram[..., :LOWEST]
        np.minimum(merged[..., LOWEST], histogram[..., LOWEST], out=merged[..., LOWEST])
        np.maximum(merged[..., HIGHEST], histogram[..., HIGHEST], out=merged[..., HIGHEST])
    return merged

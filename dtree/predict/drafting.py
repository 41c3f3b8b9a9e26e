"""Reads files that have no types once, by a guess at them, and again only if it proves wrong."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from dtree.data.source import Piece, Source

_Result = TypeVar("_Result")


def over_pieces(
    source: Source, max_rows: int, n_lanes: int, work: Callable[[Sequence[Piece]], _Result]
) -> _Result:
    """Do `work`, which must `confirm` its pieces' findings before it has any lasting effect."""
    pieces = source.draft_pieces(max_rows, n_lanes)
    if any(piece.is_draft for piece in pieces):
        # Any complaint about the values may be due to the guess. A true one will come again.
        with suppress(ValueError):
            return work(pieces)
        pieces = source.pieces(max_rows, n_lanes)
    return work(pieces)


def confirm(source: Source, findings: Any) -> None:
    if findings is not None and not source.confirm(findings):
        raise ValueError(f"The first rows of {source.origin} do not show its types.")

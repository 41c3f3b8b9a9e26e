"""What a model makes of rows' weights, beyond adding them up."""

import warnings
from typing import Any

from dtree.data.sources.source import Source


def default_weights(given: Any, fitted: str | None, source: Source) -> Any:
    """Rows that judge a model are weighted by the column that its fit was. False asks for none."""
    if given is not None or fitted is None:
        return None if given is False else given
    if fitted in source.names:
        return fitted
    warnings.warn(
        f"The model was fitted with the weights {fitted!r}, which are not in {source.origin}, so "
        "these rows are unweighted. Give sample_weight, or False if they have no weights.",
        stacklevel=5,
    )
    return None

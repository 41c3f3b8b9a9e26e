"""Matches the columns of any input to a predictor's features."""

from dtree.data.source import Source
from dtree.predict.predictor import Predictor


def match_columns(source: Source, predictor: Predictor, by_name: bool, model: str) -> None:
    """Check that the source has the features: by name, or by position if either lacks names."""
    names = [feature.name for feature in predictor.features]
    if source.named and (by_name or set(names) <= set(source.names)):
        source.require(names, "feature")
    elif len(source.names) != len(names):
        raise ValueError(
            f"X has {len(source.names)} features, but {model} is expecting {len(names)} features "
            "as input."
        )
    else:
        source.rename(names)
    source.expect(predictor.read)

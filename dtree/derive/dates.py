"""Chooses the parts of dates and timestamps that a fit may split on."""

import numpy as np

from dtree.data.schema import Schema
from dtree.derive.stage import Derivation, DerivedColumn
from dtree.tree.features import Feature
from dtree.tree.recipes import DATE_PARTS, DatePart, ticks_per_day

# Until its cycle has come round again, a part says nothing that a cut in the date does not.
_FEWEST_DAYS = {"weekday": 8, "month": 366, "day": 32, "hour": 1}


def date_parts(schema: Schema) -> Derivation:
    columns, bins = [], schema.bins
    for source in schema.dated:
        own, met = (
            schema.features[source],
            bins.low[bins.start[source] + 1 : bins.start[source + 1]],
        )
        ticks = ticks_per_day(own)
        for part, (levels, n_values) in DATE_PARTS.items():
            recipe = DatePart((source,), part, ticks)
            if len(met) == 0 or int(met[-1]) - int(met[0]) < _FEWEST_DAYS[part] * ticks:
                continue
            if part == "hour" and own.kind == "date":
                continue
            name = f"{'UTC ' * own.zoned}{part} of {own.name}"
            while name in (feature.name for feature in schema.features):
                name += "'"
            feature = Feature(
                name, "ordered" if levels else "integer", levels=levels, recipe=recipe
            )
            columns.append(DerivedColumn(feature, np.arange(n_values) + (part == "day")))
    return Derivation(columns)

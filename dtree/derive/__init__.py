"""Columns that are computed from a table's own, between loading and growth."""

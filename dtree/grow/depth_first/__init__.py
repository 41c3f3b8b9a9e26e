"""Grows nodes whose rows are at hand in one task."""

"""Applies fitted trees to any kind of input."""

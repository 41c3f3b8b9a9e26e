"""Rows' statistics as integers, and their sums by bin."""

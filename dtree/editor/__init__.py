"""Grows and changes a tree by hand, on data that stays encoded."""

"""Searches in which each feature offers its best split: multiway, C4.5 and absolute error."""

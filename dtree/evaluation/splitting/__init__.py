"""Divides rows into training and test parts."""

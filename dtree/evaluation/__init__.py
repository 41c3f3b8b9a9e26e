"""Judges models on labelled rows, and splits data for that purpose."""

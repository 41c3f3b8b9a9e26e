"""Watching a fitted model: drift in new rows, and changes from one tree to another."""

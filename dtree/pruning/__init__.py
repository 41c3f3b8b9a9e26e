"""Chooses a subtree, and explains splits, from a tree and statistics of its nodes."""

"""Grows trees: large nodes a level at a time across the shards, small ones within one task."""

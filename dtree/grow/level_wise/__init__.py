"""Grows large nodes a level at a time, with their rows on many workers."""

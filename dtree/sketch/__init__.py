"""Finds a tree's shape and its linear and distance terms on a sample, to guide its growth."""

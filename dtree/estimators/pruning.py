"""Prunes a fitted tree, and explains its splits."""

from dtree.estimators.single import SingleTree


class Pruning(SingleTree):
    pass

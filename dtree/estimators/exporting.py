"""Writes any model in other systems' languages."""

from dtree.estimators.base import Model


class Exporting(Model):
    pass

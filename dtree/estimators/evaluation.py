"""Judges any model on labelled rows."""

from dtree.estimators.base import Model


class Evaluation(Model):
    pass

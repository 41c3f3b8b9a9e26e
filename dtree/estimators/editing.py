"""Changes a fitted tree by hand."""

from dtree.estimators.single import SingleTree


class Editing(SingleTree):
    pass

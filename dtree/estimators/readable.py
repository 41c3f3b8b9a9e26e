"""All that can be done with a single tree, however it was grown."""

from dtree.estimators.editing import Editing
from dtree.estimators.explaining import Explaining
from dtree.estimators.presentation import Presentation
from dtree.estimators.pruning import Pruning


class ReadableTree(Pruning, Explaining, Editing, Presentation):
    pass

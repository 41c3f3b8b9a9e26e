"""scikit-learn's base classes. Type checkers let a subclass of an untyped one take any keyword."""

from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:

    class BaseEstimator:
        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **parameters: Any) -> Self: ...
        def __sklearn_tags__(self) -> Any: ...
        def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]: ...

    class ClassifierMixin: ...

    class RegressorMixin: ...

else:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

__all__ = ["BaseEstimator", "ClassifierMixin", "RegressorMixin"]

"""dtree and its peers, side by side. Run a module with `python -m benchmarks.<name>`."""

from typing import Any

# Speed is compared like with like, and these are a scikit-learn classifier's settings.
PLAIN_FOREST: dict[str, Any] = {
    "criterion": "gini",
    "max_features": "sqrt",
    "min_samples_leaf": 1,
    "shrinkage": 0,
    "max_exact_levels": None,
    "date_parts": False,
}

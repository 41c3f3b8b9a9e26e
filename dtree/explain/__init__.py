"""Why a model predicts what it does: Shapley values, reasons, paths and main effects."""

"""Writes a model for other systems to run."""


class ExportError(ValueError):
    """The format cannot express this model exactly."""

"""Declares and reads what callers give a model."""

"""A column's type and values, and how they match a model's."""

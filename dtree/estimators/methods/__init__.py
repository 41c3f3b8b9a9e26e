"""The work behind the models' methods."""

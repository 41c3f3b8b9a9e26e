"""A model's report, as one HTML file."""

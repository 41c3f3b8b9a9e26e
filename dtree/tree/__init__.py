"""The fitted tree: its features, flat arrays, routing and file format."""

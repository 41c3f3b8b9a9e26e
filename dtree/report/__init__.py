"""Shows a tree to people."""

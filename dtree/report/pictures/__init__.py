"""A tree drawn as SVG, in matplotlib or by Graphviz."""

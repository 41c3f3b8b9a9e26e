"""C4.5's pruning, which needs no held-out rows."""

"""What ensembles add to single trees: samples of the rows, and measures of the whole."""

"""Finding files, and reading parquet."""

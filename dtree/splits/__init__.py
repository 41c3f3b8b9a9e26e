"""Kernels that count rows, search for splits and apply them. They know nothing of Dask."""

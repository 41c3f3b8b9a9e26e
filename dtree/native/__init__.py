"""What kernels are written with: numba's options, structs and a few machine instructions."""

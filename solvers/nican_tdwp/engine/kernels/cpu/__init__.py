"""The kernels for a CPU."""

"""The kernels for an NVIDIA card."""

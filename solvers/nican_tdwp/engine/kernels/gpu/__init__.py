"""The kernels for an NVIDIA card."""


class NeedsCpu(Exception):
    """A card cannot run this propagation. The message says why."""

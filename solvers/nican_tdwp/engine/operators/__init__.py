"""The operators of a time step, as lists of stages."""

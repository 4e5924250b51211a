"""Potential energy surfaces: built in, from chempotpy, or the user's own Python or Fortran."""

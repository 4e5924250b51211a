"""Jacobi coordinates, their grids and the kinetic energy in them."""

"""Gaussian integrals over Hermite functions, compiled by Numba. Arrays in, arrays out."""

"""Gaussian basis sets and the integrals over them."""

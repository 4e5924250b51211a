"""Divide a structure into fragments, and name them."""

"""The compiled loops of the integrals."""

"""The propagation engine. Import its modules one by one: `sizes` needs neither MPI nor Numba."""

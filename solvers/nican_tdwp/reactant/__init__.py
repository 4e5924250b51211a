"""The reactant molecule: its minimum, its normal modes and its vibrational levels."""

"""The sizes past which a job is refused."""

MAX_ATOMS = 200_000
MAX_COORDINATE_ANGSTROM = 1e5
MAX_FRAGMENTS = 10_000
"""Every pair has an energy, and 50 million of them take 3 GB to hold and 5 GB as CSV."""
MAX_FRAGMENT_ATOMS = 1000
"""Far more than one SCF can take. Even to plan it would need memory as the square of its size."""
MAX_LISTED_PAIRS = 200_000
"""With more pairs than this, JSON lists only the near and the strong. The CSV has them all."""
MAX_SERIES = 2000
"""Ligands, or frames. The result holds every residue's energy with each."""

"""Readers for the files that users bring: XYZ, PDB, mmCIF and GAMESS input."""

"""A ligand's interactions by residue, for one ligand or a series, as a paper needs them."""

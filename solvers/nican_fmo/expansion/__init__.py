"""The many-body expansion: monomers, dimers and trimers in the field of the other fragments."""

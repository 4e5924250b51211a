"""Molecules for the tests, built from SMILES with RDKit."""

from functools import cache

import numpy as np
from rdkit import Chem
from rdkit.Chem import AllChem


@cache
def _built(smiles):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(molecule, randomSeed=1)
    AllChem.MMFFOptimizeMolecule(molecule)
    return molecule


def embedded(smiles):
    """Atomic numbers, with the heavy atoms first in the order of the SMILES, and positions."""
    molecule = _built(smiles)
    numbers = np.array([atom.GetAtomicNum() for atom in molecule.GetAtoms()])
    return numbers, molecule.GetConformer().GetPositions()


def sdf_text(smiles, shift=0.0, hydrogens=True):
    molecule = Chem.Mol(_built(smiles))
    conformer = molecule.GetConformer()
    for atom, position in enumerate(conformer.GetPositions() + shift):
        conformer.SetAtomPosition(atom, position.tolist())
    molecule.SetProp("_Name", smiles)
    return Chem.MolToMolBlock(molecule if hydrogens else Chem.RemoveHs(molecule)) + "$$$$\n"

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


def pdb_lines(smiles, names, shift=0.0, first=1):
    """An atom mapped as [N:2] starts residue `names[1]`, which lasts until the next mapped atom."""
    molecule = _built(smiles)
    residue_of = []
    for atom in molecule.GetAtoms():
        if atom.GetAtomicNum() == 1:
            residue_of.append(residue_of[atom.GetNeighbors()[0].GetIdx()])
        else:
            residue_of.append(atom.GetAtomMapNum() or (residue_of[-1] if residue_of else 1))
    positions = molecule.GetConformer().GetPositions() + shift
    atoms = sorted(molecule.GetAtoms(), key=lambda atom: residue_of[atom.GetIdx()])
    lines = []
    for serial, atom in enumerate(atoms, first):
        residue = residue_of[atom.GetIdx()]
        position = positions[atom.GetIdx()]
        number = first + residue - 1
        lines.append(pdb_line(serial, atom.GetSymbol(), names[residue - 1], number, position))
    return lines


def pdb_line(serial, symbol, residue, number, position):
    name = f"{symbol.upper()}{serial % 100}"
    xyz = "".join(f"{x:8.3f}" for x in position)
    return f"HETATM{serial:5} {name:4} {residue:>3} A{number:4}    {xyz}  1.00  0.00{symbol:>12}  "

"""Elements, isotopes and their sizes."""

import gemmi

from nican.errors import InputError
from nican_tdwp.constants import ANGSTROM, DALTON
from nican_tdwp.coordinates import System
from nican_tdwp.job import Atom, Atoms

_HYDROGENS_U = {"H": 1.00782503, "D": 2.01410178, "T": 3.01604928, "Mu": 0.11397748}


def system_of(atoms: Atoms) -> System:
    elements, masses_u = zip(*map(_identify, atoms.listed()), strict=True)
    return System(elements, tuple(mass * DALTON for mass in masses_u))


def symbols(system: System) -> dict[str, str]:
    """By role, with hydrogen's isotopes under their own."""
    found = dict(zip(system.roles, system.elements, strict=True))
    for role, mass in zip(system.roles, system.masses, strict=True):
        for symbol, mass_u in _HYDROGENS_U.items():
            if found[role] == "H" and abs(mass / DALTON - mass_u) < 0.005:
                found[role] = symbol
    return found


def bond_length(first: str, second: str) -> float:
    """The sum of two elements' covalent radii."""
    return (gemmi.Element(first).covalent_r + gemmi.Element(second).covalent_r) * ANGSTROM


def _identify(atom: Atom) -> tuple[str, float]:
    symbol = atom.element.strip().capitalize()
    if symbol in _HYDROGENS_U:
        return "H", atom.mass_u or _HYDROGENS_U[symbol]
    element = gemmi.Element(symbol)
    if element.atomic_number == 0 or element.name != symbol:
        raise InputError(
            f"'{atom.element}' in [tdwp.atoms] is not an element. Give a symbol such as H, D or "
            "Cl, and any other isotope as mass_u."
        )
    if atom.mass_u:
        return symbol, atom.mass_u
    from pyscf.data.elements import COMMON_ISOTOPE_MASSES  # Slow to import, and seldom needed.

    return symbol, COMMON_ISOTOPE_MASSES[element.atomic_number]

"""The periodic table, as arrays and sets over atomic numbers."""

from collections import Counter
from collections.abc import Iterable

import gemmi
import numpy as np

_ELEMENTS = [gemmi.Element(number) for number in range(119)]

H = 1
B = 5
C = 6
N = 7
O = 8
F = 9
NEON = 10
P = 15
S = 16
SYMBOLS = [element.name for element in _ELEMENTS]
COVALENT_RADII_ANGSTROM = np.array([element.covalent_r for element in _ELEMENTS])

_NONMETALS_BY_VALENCE = {
    1: "H",
    3: "B",
    4: "C Si Ge",
    5: "N P As Sb",
    6: "O S Se Te",
    7: "F Cl Br I At",
    8: "He Ne Ar Kr Xe Rn",
}
_METALS_BY_CHARGE = {1: "Li Na K Rb Cs Ag", 2: "Be Mg Ca Sr Ba Zn Cd", 3: "Al Ga Sc Y La Lu"}


def _by_number(groups: dict[int, str]) -> dict[int, int]:
    return {SYMBOLS.index(s): value for value, symbols in groups.items() for s in symbols.split()}


VALENCE_ELECTRONS = _by_number(_NONMETALS_BY_VALENCE)
"""Of the nonmetals. Helium counts as eight, since its shell is as full as an octet."""
ION_CHARGES = _by_number(_METALS_BY_CHARGE)
"""Of the metals that have only one common ion."""
SALT_METALS = frozenset(map(SYMBOLS.index, ("Li", "Na", "K", "Rb", "Cs", "Mg", "Ca", "Sr", "Ba")))
"""Those that mostly stay ions, whatever they touch."""
D_BLOCK = frozenset([*range(21, 31), *range(39, 49), *range(72, 81)])
IS_METAL = np.array([number not in VALENCE_ELECTRONS for number in range(len(SYMBOLS))])

_NUMBERS = {symbol.upper(): number for number, symbol in enumerate(SYMBOLS) if number}
_NUMBERS |= {str(number): number for number in _NUMBERS.values()} | {"D": H, "T": H}


def atomic_number(word: str) -> int | None:
    """The element that a symbol or a number stands for, in any letter case."""
    return _NUMBERS.get(word.upper())


def formula(numbers: Iterable[int]) -> str:
    """In Hill's order: carbon and its hydrogen first, then by the alphabet."""
    counts = Counter(SYMBOLS[number] for number in numbers)
    first = ("C", "H") if "C" in counts else ()
    order = sorted(counts, key=lambda symbol: (symbol not in first, symbol))
    return "".join(f"{symbol}{counts[symbol] if counts[symbol] > 1 else ''}" for symbol in order)

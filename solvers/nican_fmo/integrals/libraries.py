"""What comes from Basis Set Exchange and PySCF. Both are slow to import, so callers cache it."""

import difflib
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import basis_set_exchange as bse
import numpy as np
from pyscf import gto, scf
from pyscf.data.elements import ELEMENTS
from scipy.linalg import block_diag

from nican.errors import InputError
from nican_fmo.integrals.functions import ElementBasis, Shell, monomials, shells_from
from nican_fmo.integrals.kernels.hermite import derivatives, odd_factorial
from nican_fmo.model.arrays import Floats

MAX_L = 6
_CORE_SHARE = 0.75
"""Of the exact 1s energy. Even STO-2G reaches 0.9 of it."""
_VALENCE_ONLY = re.compile(r"gth|ecp|bfd|pp$")

Contraction = tuple[int, Sequence[Any], Sequence[Any]]
"""An angular momentum, exponents and coefficients."""
Found = tuple[list[Contraction], list[Any]]
"""With the core potential."""


def describe(name: str, number: int, cartesian: bool) -> dict[str, Any]:
    """An `ElementBasis`, as JSON values."""
    merged: dict[tuple[float, ...], tuple[list[int], list[list[float]]]] = {}
    contractions, potential = _from_exchange(name, number) or _from_pyscf(name, number)
    for l, exponents, coefficients in contractions:
        kept = [(float(a), float(c)) for a, c in zip(exponents, coefficients, strict=True)]
        kept = [(a, c) for a, c in kept if c]
        momenta, columns = merged.setdefault(tuple(a for a, _ in kept), ([], []))
        momenta.append(l)
        columns.append([c for _, c in kept])
    rows = [[exponents, *rest] for exponents, rest in merged.items()]
    top = max(max(momenta) for momenta, _ in merged.values())
    if top > MAX_L:
        raise InputError(
            f"The basis {name} gives {ELEMENTS[number]} functions of angular momentum {top}, "
            f"and the limit is {MAX_L}. Choose a smaller basis."
        )
    if not potential and not _holds_core(shells_from(rows), number):
        raise InputError(
            f"The basis {name} cannot describe {ELEMENTS[number]}'s core: it needs a potential "
            "that it comes without, or a relativistic Hamiltonian. Choose a set that is complete, "
            "such as def2-svp."
        )
    angular = tuple(angular_parts(l, cartesian) for l in range(top + 1))
    element = ElementBasis(shells_from(rows), angular, np.empty(0), potential)
    atom, ours = molecule({number: element}, [number], np.zeros((1, 3)), cartesian)
    back = np.linalg.inv(ours)
    density = back @ np.asarray(scf.hf.init_guess_by_minao(atom)) @ back.T
    return {
        "shells": rows,
        "angular": [a.tolist() for a in angular],
        "density": density.tolist(),
        "core_potential": potential,
    }


def _holds_core(shells: Sequence[Shell], number: int) -> bool:
    """Whether the s functions can describe a 1s orbital, whose energy on a bare nucleus is -Z²/2.

    For Gaussians of exponents a and b, with p = a + b, the overlap is S = (π/p)^(3/2) and the
    Hamiltonian is 3 ab/p S - 2πZ/p.
    """
    functions = [
        (shell.exponents, column)
        for shell in shells
        for l, column in zip(shell.momenta, shell.normalised().T, strict=True)
        if l == 0
    ]
    if not functions:
        return False
    exponents = np.concatenate([own for own, _ in functions])
    contraction = block_diag(*(column for _, column in functions))
    sums = np.add.outer(exponents, exponents)
    overlap = (np.pi / sums) ** 1.5
    hamiltonian = 3 * np.outer(exponents, exponents) / sums * overlap - 2 * np.pi * number / sums
    values, vectors = np.linalg.eigh(contraction @ overlap @ contraction.T)
    orthonormal = (vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])).T @ contraction
    lowest = np.linalg.eigvalsh(orthonormal @ hamiltonian @ orthonormal.T)[0]
    return number <= 2 or bool(lowest < -_CORE_SHARE * number**2 / 2)


def core_potentials(
    elements: Mapping[int, ElementBasis],
    numbers: Sequence[int],
    positions: Floats,
    cartesian: bool,
    ghosts: Sequence[int] = (),
) -> Floats:
    """Return their matrix. The atoms at the places `ghosts` have functions and no potential."""
    mole, ours = molecule(elements, numbers, positions, cartesian)
    mole._ecpbas = mole._ecpbas[~np.isin(mole._ecpbas[:, gto.ATOM_OF], ghosts)]
    if not len(mole._ecpbas):
        return np.zeros(ours.shape)
    return np.asarray(ours.T @ mole.intor("ECPscalar") @ ours)


def molecule(
    elements: Mapping[int, ElementBasis], numbers: Sequence[int], positions: Floats, cartesian: bool
) -> tuple[Any, Floats]:
    """A neutral PySCF molecule, at positions in bohr, and our functions as columns over its."""
    contractions: dict[int, list[Any]] = {
        number: [
            [l, *zip(shell.exponents.tolist(), column.tolist(), strict=True)]
            for shell in elements[number].shells
            for l, column in zip(shell.momenta, shell.coefficients.T, strict=True)
        ]
        for number in set(numbers)
    }
    mole = gto.M(
        atom=[(ELEMENTS[number], at) for number, at in zip(numbers, positions, strict=True)],
        basis={ELEMENTS[z]: sorted(own, key=lambda row: row[0]) for z, own in contractions.items()},
        ecp={ELEMENTS[z]: own for z in contractions if (own := elements[z].core_potential)},
        unit="bohr",
        cart=cartesian,
        spin=None,
        verbose=0,
    )
    ours = [(atom, row[0]) for atom, number in enumerate(numbers) for row in contractions[number]]
    theirs = np.argsort(sorted(range(len(ours)), key=ours.__getitem__))
    order = [
        mole.ao_loc[shell] + k
        for shell, (_, l) in zip(theirs, ours, strict=True)
        for k in (_pyscf_order(l) if cartesian else range(2 * l + 1))
    ]
    return mole, np.diag(mole.intor("int1e_ovlp").diagonal() ** -0.5)[:, order]


def _pyscf_order(l: int) -> list[int]:
    theirs = [powers for powers in derivatives(l) if sum(powers) == l]
    return [theirs.index(powers) for powers in monomials(l)]


def angular_parts(l: int, cartesian: bool) -> Floats:
    if not cartesian:
        return np.asarray(gto.cart2sph(l)[_pyscf_order(l)].T)
    means = [math.prod(map(odd_factorial, p)) / odd_factorial(l + 1) for p in monomials(l)]
    return np.diag((4 * math.pi * np.array(means)) ** -0.5)


def plain_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower()).replace("(d,p)", "**").replace("(d)", "*")


def _from_exchange(name: str, number: int) -> Found | None:
    """Preferred, as it has the digits that GAMESS uses."""
    known = {plain_name(each): each for each in bse.get_all_basis_names()}
    try:
        found = bse.get_basis(known[plain_name(name)], [number])["elements"][str(number)]
        shells = found["electron_shells"]
    except KeyError:
        return None
    if any(len(shell["coefficients"]) > len(shell["angular_momentum"]) for shell in shells):
        lean = bse.get_basis(known[plain_name(name)], [number], optimize_general=True)
        shells = lean["elements"][str(number)]["electron_shells"]
    potential: list[Any] = []
    if "ecp_potentials" in found:
        text = bse.get_basis(known[plain_name(name)], [number], fmt="nwchem", header=False)
        potential = gto.basis.parse_ecp(text[text.index("\nECP") :], ELEMENTS[number])
    return [
        (shell["angular_momentum"][k % len(shell["angular_momentum"])], shell["exponents"], column)
        for shell in shells
        for k, column in enumerate(shell["coefficients"])
    ], potential


def _from_pyscf(name: str, number: int) -> Found:
    symbol = ELEMENTS[number]
    found = []
    potential: list[Any] = []
    # PySCF would also take a file's path or a table's text, and evaluate what it finds there.
    if re.fullmatch(r"[\w+*(), -]+", name, re.ASCII) and not Path(name).is_file():
        with warnings.catch_warnings(action="ignore"):
            found = _or_nothing(gto.basis.load, name, symbol)
            potential = _or_nothing(gto.basis.load_ecp, name, symbol) if found else []
        if found and not potential and _VALENCE_ONLY.search(plain_name(name)):
            raise InputError(
                f"The basis {name} is for {symbol}'s valence alone, and comes without a potential "
                "for its core. Choose one that is complete, such as def2-svp."
            )
    if not found:
        names = [each.lower() for each in bse.get_all_basis_names()]
        if plain_name(name) in map(plain_name, names):
            raise InputError(
                f"The basis {name} has no functions for {symbol}. Choose another, or give {symbol} "
                f'its own, as in basis = {{ default = "{name}", {symbol} = "def2-svp" }}.'
            )
        nearest = difflib.get_close_matches(name.lower(), names, n=1) or ["6-31g*"]
        raise InputError(
            f"Neither Basis Set Exchange nor PySCF has a basis '{name}' for {symbol}. "
            f"Did you mean '{nearest[0]}'?"
        )
    tables = [(l, np.array([row for row in rows if np.ndim(row)]).T) for l, *rows in found]
    return [(l, table[0], column) for l, table in tables for column in table[1:]], potential


def _or_nothing(load: Any, name: str, symbol: str) -> Any:
    try:
        return load(name, symbol)
    except (RuntimeError, KeyError, OSError, ValueError, IndexError):  # Its ways to say "unknown".
        return []

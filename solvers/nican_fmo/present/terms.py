"""The parts of a pair energy, by their keys in JSON and CSV."""

import numpy as np

from nican_fmo.model.arrays import Floats, Integers, Mask
from nican_fmo.model.results import KCAL_PER_HARTREE, Binding, Pairs
from nican_fmo.model.system import System

TERMS = ("total_kcal", "es_kcal", "ex_kcal", "ct_mix_kcal", "dispersion_kcal")
SOLVENT_TERM = "solvent_kcal"
COUNTERPOISE_TERM = "counterpoise_kcal"


def terms_of(system: System) -> tuple[str, ...]:
    """Return the keys of a pair's energy and its parts. The last two only if the job has them."""
    terms = (*TERMS, SOLVENT_TERM) if system.job.solvent else TERMS
    return (*terms, COUNTERPOISE_TERM) if system.job.counterpoise else terms


def parts_of(system: System, pairs: Pairs) -> list[Floats]:
    """Return the pairs' energies in the order of `terms_of`, but for their total."""
    parts = [pairs.electrostatic, pairs.exchange, pairs.ct_mix, pairs.dispersion]
    if system.job.solvent:
        parts.append(pairs.solvent)
    if system.job.counterpoise:
        parts.append(pairs.counterpoise)
    return parts


def terms_kcal(system: System, pairs: Pairs, chosen: Integers) -> Floats:
    """Return a row for each chosen pair, and a column for each of `terms_of`."""
    table = np.column_stack([part[chosen] for part in parts_of(system, pairs)]) * KCAL_PER_HARTREE
    return np.column_stack([table.sum(axis=1), table])


def are_bonded(system: System, pairs: Pairs) -> Mask:
    return among(pairs.fragments, system.bonded_pairs, system)


def among(pairs: Integers, wanted: frozenset[tuple[int, int]], system: System) -> Mask:
    """Return which of these rows of two fragments are wanted."""
    count = len(system.fragments)
    codes = [first * count + second for first, second in wanted]
    return np.isin(pairs.reshape(-1, 2) @ (count, 1), codes)


def binding_json(binding: Binding) -> dict[str, float]:
    parts = {"total": sum(binding), **binding._asdict()}
    return {f"{name}_kcal": value * KCAL_PER_HARTREE for name, value in parts.items()}

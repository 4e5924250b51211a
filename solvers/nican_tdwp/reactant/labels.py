"""Spectroscopic labels: v for a diatom, else normal-mode quanta, inversion sign and rotation."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice, product, takewhile
from typing import Any

import numpy as np

from nican.errors import InputError
from nican_tdwp.coordinates import kinetic
from nican_tdwp.coordinates.top_bases import is_degenerate
from nican_tdwp.coordinates.vectors import mesh
from nican_tdwp.model.constants import Array
from nican_tdwp.model.job import MAX_LEVELS, Initial
from nican_tdwp.reactant.hamiltonian import real_rotor_basis
from nican_tdwp.reactant.levels import Levels
from nican_tdwp.reactant.modes import Modes
from nican_tdwp.reactant.molecule import Reactant

_SYMMETRIC_TOP = 2e-3
"""A top is symmetric if two of its constants differ by less than this share."""
_RECOGNISED = 0.3
"""The share of a trial function in one level above which that level takes its place."""
_WELL_DESCRIBED = 0.3
"""The length of a trial function's new part. In a complete basis it is at least 0.5."""
_ABSENT = 0.01
"""Below this length, the basis lacks the harmonic level."""


@dataclass(frozen=True)
class Label:
    text: str
    weight: float
    """The share of the level that its vibrational quanta describe."""


def label_levels(reactant: Reactant, modes: Modes, levels: Levels) -> list[Label]:
    if not reactant.system.angles:
        return [Label(f"v={v} j={levels.L}", 1.0) for v in range(len(levels.energies))]
    if reactant.is_linear:
        return _linear_labels(reactant, modes, levels)
    if reactant.system.has_top:
        return _top_labels(reactant, modes, levels)
    labels = []
    for index, (quanta, weight) in enumerate(_vibrations(reactant, modes, levels)):
        rotation, kc = _rotation(reactant, modes, levels, index)
        # Inverting the molecule is the umbrella's flip with half a turn about its axis, c.
        upper = levels.reflections[index] * (-1) ** (levels.L + kc) < 0
        sign = ("-" if upper else "+") if reactant.has_two_wells else ""
        labels.append(Label(f"({','.join(map(str, quanta))}){sign} {rotation}".strip(), weight))
    return labels


def _linear_labels(reactant: Reactant, modes: Modes, levels: Levels) -> list[Label]:
    """The bend has an angular momentum l about the axis, and v2 = l, l + 2, l + 4 and so on.

    So the levels of each l and parity are named on their own, with the bend in steps of two. Those
    with the parity (-1)^L are called e, and the others f.
    """
    k = np.arange(levels.states.shape[1]) - levels.states.shape[1] // 2
    shares = (levels.states**2).reshape(*levels.states.shape[:2], -1).sum(axis=2)
    ls = np.rint(np.sqrt(shares @ k**2)).astype(int)
    in_twos = replace(modes, frequencies=modes.frequencies * [1, 2, 1][: len(modes.numbers)])
    labels = {}
    for l, reflection in set(zip(ls.tolist(), levels.reflections.tolist(), strict=True)):
        alike = np.flatnonzero((ls == l) & (levels.reflections == reflection))
        own = replace(levels, energies=levels.energies[alike], states=levels.states[alike])
        rotation = f" L={levels.L} l={l}" if levels.L else ""
        if l:
            rotation += " e" if reflection == 1 else " f"
        named = _vibrations(reactant, in_twos, own)
        for index, ((v1, steps, *v3), weight) in zip(alike, named, strict=True):
            quanta = ",".join(map(str, (v1, l + 2 * steps, *v3)))
            labels[index] = Label(f"({quanta}){rotation}", weight)
    return [labels[index] for index in sorted(labels)]


def _top_labels(reactant: Reactant, modes: Modes, levels: Levels) -> list[Label]:
    """The quanta, the rotation about the top's axis, and the whole level's species in C3v.

    K is the likeliest |κ|. A rock takes a part of κ, and there the likeliest |k| serves.
    """
    k = np.arange(levels.states.shape[1]) - levels.states.shape[1] // 2
    spin = levels.axes["gamma"]
    kappas = np.arange(spin.size) - spin.size // 2
    labels = []
    for index, (quanta, weight) in enumerate(_vibrations(reactant, modes, levels)):
        state = levels.states[index]
        shares = np.abs(np.moveaxis(state, 2, -1) @ spin.coefficients) ** 2
        shares = shares.reshape(len(k), -1, len(kappas)).sum(axis=1)
        if quanta[-1]:
            K = np.bincount(np.abs(k), shares.sum(axis=1)).argmax()
        else:
            K = np.bincount(np.abs(kappas), shares.sum(axis=0)).argmax()
        rotation = f" L={levels.L} K={K}" if levels.L else ""
        species = "A1" if levels.reflections[index] == (-1) ** levels.L else "A2"
        if is_degenerate(spin, state):
            species = "E"
        labels.append(Label(f"({','.join(map(str, quanta))}){rotation} {species}", weight))
    return labels


def may_be_degenerate(state: Initial) -> bool:
    """Whether a top's level can be of species E, as far as its name tells. That takes κ ≠ 0."""
    if isinstance(state.level, int):
        return state.level > 0 or state.L > 0
    does_not_rock = re.search(r",\s*0\s*\)", state.level)
    return state.L > 0 or not does_not_rock


def _turning_with_top(levels: Levels, q: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
    """The states and the rock's two displacements, in a frame that turns with the top.

    The states are complex there. Their real and imaginary parts stand side by side, like more k.
    """
    k = np.arange(levels.states.shape[1]) - levels.states.shape[1] // 2
    states = np.array([levels.state(index) for index in range(len(levels.energies))])
    states *= np.exp(-1j * np.multiply.outer(k, q["gamma"]))
    rock = {"beta": q["beta"] * np.cos(q["gamma"]), "gamma": q["beta"] * np.sin(q["gamma"])}
    return np.concatenate([states.real, states.imag], axis=1), q | rock


def _levels_with(reactant: Reactant, quanta: tuple[int, ...], L: int) -> int:
    """How many levels with this L share these vibrational quanta."""
    if reactant.is_linear:
        bend = quanta[1]
        return len([l for l in range(-bend, bend + 1, 2) if abs(l) <= L])
    return (2 * L + 1 if reactant.system.angles else 1) * reactant.wells


def matches(wanted: str, label: str) -> bool:
    """Whether `wanted` is the label or its start."""
    return label.replace(" ", "").lower().startswith(wanted.replace(" ", "").lower())


def harmonic_estimate(
    reactant: Reactant, modes: Modes, level: int | str, L: int
) -> tuple[float, int]:
    """A level's vibrational energy above the ground state, and how many levels reach up to it."""
    if isinstance(level, int):
        count = 0
        for harmonic_energy, harmonic_quanta in modes.ladder():
            count += _levels_with(reactant, harmonic_quanta, L)
            if count > level:
                return harmonic_energy, level + 1
    assert isinstance(level, str)
    found = re.match(r"\s*(?:\(([\d,\s]*)\)|v\s*=\s*(\d+))", level, re.I)
    lowest = islice(modes.ladder(), MAX_LEVELS)
    quanta = tuple(map(int, re.findall(r"\d+", found[1] or found[2] or ""))) if found else ()
    energy = next((e for e, q in lowest if modes.grouped(q) == quanta), None)
    if energy is None:
        first = ",".join("1" + "0" * modes.numbers[-1])
        example = f"({first})" if reactant.system.angles else "v=1"
        raise InputError(
            f'initial level = "{level}" names none of this reactant\'s lowest {MAX_LEVELS} '
            f'levels. Give an index from 0, or a label such as "{example}"; compute = "levels" '
            "lists them."
        )
    if reactant.is_linear and not _levels_with(reactant, quanta, L):
        raise InputError(
            f'A linear molecule has no level "{level}" with L = 0, since an odd number of bending '
            "quanta carries angular momentum. Set initial.L to 1 or more."
        )
    below = takewhile(lambda harmonic: harmonic[0] <= 1.001 * energy, modes.ladder())
    return energy, sum(_levels_with(reactant, each, L) for _, each in below)


def _vibrations(
    reactant: Reactant, modes: Modes, levels: Levels
) -> list[tuple[tuple[int, ...], float]]:
    """Each level's quanta, and the share of it that they describe.

    The best matches are made first. A set of quanta names only as many levels as it has rotational
    and inversion states.
    """
    count = len(levels.energies)
    each = levels.states.shape[1] * reactant.wells
    q = mesh({name: axis.points for name, axis in levels.axes.items()})
    states = levels.states
    if reactant.is_linear:
        each = 1
        q["beta"] = _squared_bend(q["beta"], (states[0] ** 2).sum(axis=0))
    if reactant.system.has_top:
        states, q = _turning_with_top(levels, q)
    azimuth = reactant.system.azimuth
    if azimuth and reactant.has_two_wells:  # Each well is matched on its own, like another k.
        at, side = _first_well(levels, azimuth)
        wells = [np.take(s, side, 2 + at) for s in (states, np.flip(states, 2 + at))]
        states = np.concatenate(wells, axis=1)
        q[azimuth] = np.take(q[azimuth], side, at)
    ground = np.sqrt((states[0] ** 2).sum(axis=0))
    shifts = [q[name] - np.sum(ground**2 * q[name]) for name in reactant.system.internal]
    normal = [
        sum(c * s for c, s in zip(row, shifts, strict=True)) for row in modes.from_displacement
    ]
    harmonic_levels = [
        quanta for _, quanta in islice(modes.ladder(), min(2 * count // each + 8, ground.size))
    ]
    overlaps = _harmonic_shares(states, ground, normal, harmonic_levels)
    room = Counter(modes.grouped(quanta) for quanta in harmonic_levels for _ in range(each))
    names = list(room)
    weights = overlaps @ np.array(
        [[modes.grouped(q) == name for name in names] for q in harmonic_levels]
    )
    chosen: dict[int, tuple[tuple[int, ...], float]] = {}
    for flat in np.argsort(-weights, axis=None):
        level, name = divmod(int(flat), len(names))
        if level not in chosen and room[names[name]]:
            room[names[name]] -= 1
            chosen[level] = names[name], min(1.0, float(weights[level, name]))
    return [chosen[level] for level in range(count)]


def _squared_bend(beta: Array, density: Array) -> Array:
    """1 + cos β is half the bend's square, which adds two quanta. It is scaled by the mean bend."""
    half_square = 1 + np.cos(beta)
    return half_square / np.sqrt(2 * np.sum(density * half_square))


def _first_well(levels: Levels, azimuth: str) -> tuple[int, Array]:
    """The azimuth's place among the axes, and its points that are not negative."""
    return list(levels.axes).index(azimuth), np.flatnonzero(levels.axes[azimuth].points > -1e-6)


def _harmonic_shares(
    states: Array, ground: Array, normal: list[Any], harmonic_levels: list[tuple[int, ...]]
) -> Array:
    """|<level|harmonic level>|², on (level, harmonic level).

    A harmonic level's trial function is a lower one's times a normal coordinate. That lower one is
    first replaced by its part in the true levels, so that anharmonicity does not add up on the way.

    On a basis with too few points for a bend, what is left of its trial function is mostly a trace
    of a stretch, whose name it would take. So the levels that the basis describes well go first.
    """
    waves = states.reshape(*states.shape[:2], -1)
    found = np.zeros((len(harmonic_levels), ground.size))
    rows: dict[tuple[int, ...], int] = {}
    shares = np.zeros((len(waves), len(harmonic_levels)))
    for least, (n, quanta) in product((_WELL_DESCRIBED, _ABSENT), enumerate(harmonic_levels)):
        trial = ground.ravel()
        if quanta in rows:
            continue
        if n:
            mode = int(np.flatnonzero(quanta)[0])
            lower = (*quanta[:mode], quanta[mode] - 1, *quanta[mode + 1 :])
            if lower not in rows:
                continue
            trial = (found[rows[lower]].reshape(ground.shape) * normal[mode]).ravel()
        known = found[: len(rows)]
        trial = _new_direction(trial, known, least)
        if not trial.any():
            continue
        overlaps = waves @ trial
        shares[:, n] = (overlaps**2).sum(axis=1)
        if shares[:, n].max() > _RECOGNISED:
            own = shares[:, n] > 0.4 * shares[:, n].max()
            trial = _new_direction(np.tensordot(overlaps[own], waves[own], 2), known, 1e-6)
        found[len(rows)] = trial
        rows[quanta] = len(rows)
    return shares


def _new_direction(vector: Array, known: Array, least: float) -> Array:
    """Its part outside the known rows, normalised, or zeros if that is no longer than `least`."""
    rest = vector - (known @ vector) @ known
    size = np.linalg.norm(rest)
    return rest / size if size > least else np.zeros_like(rest)


def _rotation(reactant: Reactant, modes: Modes, levels: Levels, index: int) -> tuple[str, int]:
    """The rigid rotor's level with the nearest <La²> and <Lc²>: its name, and its Kc."""
    L = levels.L
    state = levels.states[index]
    if L == 0:
        return "", 0
    if azimuth := reactant.system.azimuth:  # The principal axes are those of the first well.
        at, side = _first_well(levels, azimuth)
        state = np.take(state, side, 1 + at)
    k_max = len(state) // 2
    spread = np.zeros((2 * L + 1, state[0].size), complex)
    spread[L - k_max : L + k_max + 1] = real_rotor_basis(k_max) @ state.reshape(len(state), -1)
    density = spread @ spread.conj().T
    components = np.array([kinetic.rotor(L)[name] for name in "xyz"])
    along = np.tensordot(modes.principal_axes, components, 1)
    squares = along @ along
    found = np.einsum("aij,ji->a", squares, density).real / np.trace(density).real
    a, b, c = modes.rotation_constants
    if reactant.system.is_chiral and a - c < _SYMMETRIC_TOP * b:
        return f"L={L}", 0
    if reactant.system.is_chiral and b - c < _SYMMETRIC_TOP * b:
        return f"L={L} K={round(np.sqrt(found[0]))}", 0
    if a - b < _SYMMETRIC_TOP * b:
        kc = round(np.sqrt(found[2]))
        return f"L={L} K={kc}", kc
    rigid = np.linalg.eigh(np.tensordot([a, b, c], squares, 1))[1]
    expected = np.einsum("in,aij,jn->na", rigid.conj(), squares, rigid).real
    place = int(np.abs(expected - found).sum(axis=1).argmin())
    ka = (place + 1) // 2
    kc = L - place // 2
    return f"L={L} Ka={ka} Kc={kc}", kc

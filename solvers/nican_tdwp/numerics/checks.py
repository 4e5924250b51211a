"""Refuse a job whose numbers cannot work together, and say which to change."""

from __future__ import annotations

import math

import numpy as np

from nican.errors import InputError
from nican_tdwp.coordinates.atoms import exchange_boundary
from nican_tdwp.model.constants import CM1, EV
from nican_tdwp.model.job import MAX_STEPS, AngleGrid, Job
from nican_tdwp.model.resolved import CollisionJob, ResolvedJob
from nican_tdwp.numerics.for_diatoms import check_projectile_basis, without_projectile
from nican_tdwp.numerics.packet import PACKET_REACH, Gaussian
from nican_tdwp.numerics.products import check_surfaces
from nican_tdwp.reactant.labels import harmonic_estimate
from nican_tdwp.reactant.modes import normal_modes
from nican_tdwp.reactant.molecule import Reactant
from nican_tdwp.reactant.pair import DiatomPair
from nican_tdwp.reactant.spectrum import dense_size, solved_size, straightening_error
from nican_tdwp.reactant.symmetry import equivalent_atoms

_MAX_LEVEL_BASIS = 20_000_000
_MAX_DENSE = 8000
_MOST_STRAIGHTENING_CM1 = 20


def _require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)


def check_stated(job: Job, reactant: Reactant) -> None:
    """What must hold before anything is built on the job's own numbers."""
    if isinstance(reactant, DiatomPair):
        job = without_projectile(job, reactant)
    system = reactant.system
    for name in job.grid.stated_coordinates:
        _require(
            name == "R" or name in system.internal,
            f"{len(system.masses)} atoms have no coordinate {name}. Remove it from [tdwp.grid]; "
            f"theirs are R, {', '.join(system.internal)}.",
        )
        _require(
            name not in system.frozen,
            f"{name} is frozen, so it has no grid. Remove grid.{name}, or its key in frozen.",
        )
    _require(
        bool(system.angles) or not job.grid.k_max, "A diatom has only k = 0. Remove grid.k_max."
    )
    _require(
        bool(system.angles) or job.flux.products == "all",
        "Only a reactant with spectators has products to choose from. Remove flux.products: the "
        "result gives a diatom's two apart, as products.XY and products.XN.",
    )
    for name, coordinate in system.coordinates.items():
        table = job.grid.of(name)
        if not coordinate.has_range:
            _require(
                not isinstance(table, AngleGrid) or not (table.bounds or table.basis),
                f"In the C3v model, the functions of {name} are fixed, and cover all its values. "
                f"Give grid.{name} its points alone.",
            )
        if isinstance(table, AngleGrid):
            _require(
                table.basis in (None, "sine", coordinate.basis),
                f"Only beta, of four atoms, has a Legendre basis. Remove grid.{name}.basis.",
            )
            is_in_sines = table.basis == "sine" or (table.bounds and not table.basis)
            _require(
                not (reactant.is_linear and is_in_sines),
                f'A linear reactant needs grid.{name}.basis = "legendre", as sines vanish where it '
                "is straight.",
            )
        bounds = table.bounds
        if bounds is None:
            continue
        low, high = bounds
        key = coordinate.range_key
        minimum = reactant.minimum[name]
        _require(
            low < minimum < high,
            f"{key} = [{low:g}, {high:g}] leaves out the reactant's minimum at {minimum:.3f}. "
            "Widen it; lengths are in bohr and angles in radians.",
        )
        if coordinate.is_odd:
            _require(low == -high, f"{key} must be symmetric about 0.")
        elif name not in system.twists:
            _require(low >= 0, f"{key} must not start below 0.")
        if isinstance(table, AngleGrid) and table.basis == "legendre":
            _require(
                high - low >= 0.25, f"With Legendre functions, {key} must span 0.25. Widen it."
            )


def check_level_basis(job: ResolvedJob, reactant: Reactant) -> None:
    size = solved_size(job, reactant)
    _require(
        size <= _MAX_LEVEL_BASIS,
        f"The reactant's basis has {size:,} functions, over the limit of {_MAX_LEVEL_BASIS:,}. "
        "Use fewer points in [tdwp.grid], a lower L or a lower accuracy.",
    )
    size = dense_size(job, reactant)
    _require(
        size <= _MAX_DENSE,
        f"The reactant's rotation and its top's angles have {size:,} functions, over the limit of "
        f"{_MAX_DENSE:,}. Use a lower L or accuracy, or fewer points in grid.beta and grid.gamma.",
    )


def check_bends(job: CollisionJob, stated: Job, reactant: Reactant, excitation: float) -> None:
    """The pilot keeps the sines of five or six atoms' angles, so it cannot see them fail."""
    if any(stated.grid.of(name).bounds for name in reactant.system.angles):
        return
    error_cm1 = straightening_error(job, reactant, np.array([excitation]))[0] / CM1
    _require(
        error_cm1 < _MOST_STRAIGHTENING_CM1,
        f"In this level, two of the reactant's bonds come into line. The bases of its angles "
        f"cannot follow that, and may put the level {error_cm1:.0f} cm-1 too high. To go on all "
        "the same, state grid.theta.range_rad.",
    )


def _check_top_sum(job: CollisionJob, reactant: Reactant) -> None:
    """The C3v model lacks the partners into which an exchange of Y turns an excited vibration."""
    if not (reactant.system.has_top and job.sums_over_J and equivalent_atoms(reactant) > 1):
        return
    state = job.state
    _require(
        harmonic_estimate(reactant, normal_modes(reactant), state.level, state.L)[0] == 0,
        "With four equivalent atoms, the cross section of an excited vibration is a mean over all "
        'four bonds, but model = "c3v" has the vibrations of only one. It gives cross sections '
        "and rates for the vibrational ground state, or where Y is another isotope than Z, as in "
        'CHD3. For this level, compute = "probability" gives the one bond N-Y.',
    )


def check_collision(job: CollisionJob, reactant: Reactant) -> None:
    grid = job.grid
    state = job.state
    check_level_basis(job, reactant)
    _check_energies(job, reactant.system.mass("R"))
    check_surfaces(job, reactant)
    _check_top_sum(job, reactant)
    for first, small, second, large in (
        ("grid.R.interaction_points", grid.R.interaction_points, "grid.R.points", grid.R.points),
        ("grid.R3.asymptotic_points", grid.R3.asymptotic_points, "grid.R3.points", grid.R3.points),
        ("flux.R3_bohr", job.flux.R3_bohr, "absorber.R3.start_bohr", job.absorber.R3.start_bohr),
    ):
        _require(
            small <= large, f"{first} = {small:g} exceeds {second} = {large:g}. Lower the first."
        )
    _require(
        grid.L_max >= state.L,
        f"grid.L_max = {grid.L_max} is below the initial L = {state.L}. Raise it.",
    )
    if job.atoms.W:
        check_projectile_basis(job)
    rotation = state.couplings[0]
    _require(
        grid.K_max is None or grid.K_max >= min(rotation, state.J or rotation),
        f"grid.K_max = {grid.K_max} cuts off part of the initial "
        f"{'j12' if job.atoms.W else 'L'} = {rotation}. Raise it.",
    )
    _check_places(job, reactant)
    time = job.propagation.time_au
    step = job.propagation.step_au
    _require(
        time is None or 0.5 < time / step <= MAX_STEPS,
        f"propagation.time_au must be 1 to {MAX_STEPS:,} steps of {step:g} a.u.",
    )


def _check_energies(job: CollisionJob, mass: float) -> None:
    highest_ev = max(job.energies_ev)
    inner, outer = job.grid.R.range_bohr
    points = job.grid.R.points
    for energy_ev, name in ((highest_ev, "collision"), (job.packet.energy_ev, "packet's")):
        half_waves = math.sqrt(2 * mass * energy_ev * EV) * (outer - inner) / math.pi
        _require(
            half_waves <= points + 1,
            f"The {points} points of R cannot hold the momentum of the {name} energy "
            f"{energy_ev:g} eV. That takes at least {math.ceil(half_waves - 1)} points, and "
            f"{math.ceil(1.5 * half_waves)} for a good result. Raise grid.R.points, or leave "
            "it out.",
        )
    k0 = math.sqrt(2 * mass * EV * job.packet.energy_ev)
    k = np.sqrt(2 * mass * EV * np.array(job.energies_ev))
    _require(
        Gaussian(0, job.packet.width_bohr, k0).covers(k).any(),
        f"The packet, at {job.packet.energy_ev:g} eV, covers none of the energies. Move "
        "packet.energy_ev among them, or leave it out.",
    )
    _require(
        highest_ev < job.potential_cap_ev,
        f"At {highest_ev:g} eV the atoms would pass through the potential's cap of "
        f"{job.potential_cap_ev:g} eV. Raise potential_cap_ev, or leave it out.",
    )
    longest = math.pi / (highest_ev * EV)
    _require(
        job.propagation.step_au < longest,
        f"A step over {longest:.3g} a.u. cannot resolve {highest_ev:g} eV. Lower "
        "propagation.step_au well below that, or leave it out.",
    )


def _check_places(job: CollisionJob, reactant: Reactant) -> None:
    for name, (low, high), absorber in (
        ("R", job.grid.R.range_bohr, job.absorber.R),
        ("R3", job.grid.R3.range_bohr, job.absorber.R3),
    ):
        _require(
            low < absorber.start_bohr < high,
            f"absorber.{name}.start_bohr must lie inside the range of {name}, {low:g} to {high:g}.",
        )
    bond = reactant.minimum["R3"]
    flux_R3 = job.flux.R3_bohr
    _require(
        flux_R3 > bond + 0.3,
        f"The flux surface at R3 = {flux_R3:g} bohr cuts the reactant, whose R3 is "
        f"{bond:.2f}. Move flux.R3_bohr, and the range of R3, out among the products.",
    )
    _require(
        job.flux.products == "all" or exchange_boundary(reactant.system, flux_R3),
        f"At R3 = {flux_R3:g} bohr, abstraction and exchange are too near to be told "
        "apart. Move flux.R3_bohr, and the range of R3, further out, or leave them out.",
    )
    low, high = job.grid.R.range_bohr
    centre = job.packet.centre_bohr
    width = job.packet.width_bohr
    _require(
        low < centre - PACKET_REACH * width and centre + width < high,
        f"A packet at {centre:g} bohr with a width of {width:g} does not fit in the range of R, "
        f"{low:g} to {high:g}. Move it, narrow it, or widen the range.",
    )
    spacing = job.grid.R.spacing
    _require(
        width > 0.4 * spacing,
        f"A packet with a width of {width:g} bohr falls between the points of R, which are "
        f"{spacing:.2g} apart. Widen it, or raise grid.R.points.",
    )

"""The [tdwp] table of a job file. A value of None is chosen by `Study.resolve`."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from nican.base.config import Settings, validate
from nican.errors import InputError
from nican_tdwp.model.scope import REACTIONS, check_one_state
from nican_tdwp.model.surface_settings import SurfaceSettings

MAX_ENERGIES = 2000
MAX_RESULTS = 100_000
"""Initial states times energies."""
MAX_J = 1000
MAX_LEVELS = 500
MAX_INITIAL_L = 200
MAX_PROJECTILE_J = 300
MAX_K = 50
MAX_STEPS = 10_000_000
MAX_STATE_ENERGIES = 200
"""With product states, each energy has an amplitude for every state and J."""
MAX_ANGLES = 181


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[1] - bounds[0] < 0.01:
        raise ValueError("give the lower end first, and the upper end at least 0.01 above it.")
    return bounds


def _no_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false.")
    return value


Whole = Annotated[int, BeforeValidator(_no_truth_value)]
Length = Annotated[float, Field(ge=0, le=1000)]
Energy = Annotated[float, Field(ge=1e-5, le=100)]
RadialRange = Annotated[tuple[Length, Length], AfterValidator(_ascending)]
Radians = Annotated[float, Field(ge=-3.1416, le=3.1416)]
AxisPoints = Annotated[Whole, Field(ge=1, le=1000)]
Momentum = Annotated[Whole, Field(ge=0, le=MAX_J)]
Products = Literal["all", "abstraction", "exchange"]
Product = Literal["XY", "XN"]
Accuracy = Literal["draft", "normal", "high"]
Basis = Literal["sine", "legendre"]
AnyJob = TypeVar("AnyJob", bound="Job")


class Atom(Settings):
    element: Annotated[str, Field(min_length=1, max_length=2)]
    mass_u: Annotated[float, Field(ge=0.01, le=1e9)] | None = None
    position_bohr: tuple[float, float, float] | None = None


class ReactionAtoms(Settings):
    X: Atom
    Y: Atom
    N: Atom
    Z: Atom | None = None
    Z1: Atom | None = None
    Z2: Atom | None = None
    Z3: Atom | None = None
    W: Atom | None = None
    """Bound to X, which makes the projectile a diatom."""

    @model_validator(mode="before")
    @classmethod
    def _in_scope(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if others := [key for key in table if key.upper() not in cls.model_fields]:
            raise ValueError(f"no reaction here has an atom '{others[0][:40]}'. {REACTIONS}")
        if missing := {"X", "Y", "N"} - {key.upper() for key in table}:
            raise ValueError(f"the atom {min(missing)} is missing. {REACTIONS}")
        return table

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.Z and (self.Z1 or self.Z2 or self.Z3):
            raise ValueError("name one spectator Z, or number them all from Z1.")
        if len({atom.position_bohr is None for atom in self.listed()[1:]}) > 1:
            raise ValueError("give position_bohr for all of the reactant's atoms, or for none.")
        return self

    def listed(self) -> list[Atom]:
        return [atom for _, atom in self if atom]


class RadiusGrid(Settings):
    range_bohr: RadialRange | None = None
    points: AxisPoints | None = None

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.range_bohr


class ScatteringGrid(RadiusGrid):
    points: Annotated[Whole, Field(ge=4, le=4000)] | None = None
    interaction_points: Annotated[Whole, Field(ge=1)] | None = None


class BreakingBondGrid(RadiusGrid):
    asymptotic_points: AxisPoints | None = None


class AngleGrid(Settings):
    range_rad: Annotated[tuple[Radians, Radians], AfterValidator(_ascending)] | None = None
    points: Annotated[Whole, Field(ge=1, le=100)] | None = None
    basis: Basis | None = None
    """A stated range with no basis is in sines, which vanish at its ends."""

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.range_rad


class Grid(Settings):
    R: ScatteringGrid | None = None
    R3: BreakingBondGrid | None = None
    R1: RadiusGrid | None = None
    R2: RadiusGrid | None = None
    R4: RadiusGrid | None = None
    theta: AngleGrid | None = None
    beta: AngleGrid | None = None
    gamma: AngleGrid | None = None
    theta3: AngleGrid | None = None
    gamma3: AngleGrid | None = None
    NZ: RadiusGrid | None = None
    chi: AngleGrid | None = None
    L_max: Momentum | None = None
    k_max: Annotated[Whole, Field(ge=0, le=MAX_K)] | None = None
    K_max: Momentum | None = None
    j2_max: Annotated[Whole, Field(ge=0, le=MAX_PROJECTILE_J)] | None = None
    """The most angular momentum of XW."""

    @property
    def stated_coordinates(self) -> list[str]:
        return [name for name, table in self if isinstance(table, RadiusGrid | AngleGrid)]

    def of(self, name: str) -> RadiusGrid | AngleGrid:
        """A coordinate's table, which is empty if the job leaves it out."""
        table: RadiusGrid | AngleGrid | None = getattr(self, name)
        return table or RadiusGrid()


class ProjectileLevel(Settings):
    v: Annotated[Whole, Field(ge=0, lt=MAX_LEVELS)] = 0
    j: Annotated[Whole, Field(ge=0, le=MAX_INITIAL_L)] = 0


class Initial(Settings):
    level: Whole | Annotated[str, Field(max_length=60)] = 0
    """An index from 0 among the levels with this L, or a level's label."""
    L: Annotated[Whole, Field(ge=0, le=MAX_INITIAL_L)] = 0
    J: Momentum | None = None
    K: Momentum | None = None
    parity: Literal[1, -1] | None = None
    XW: ProjectileLevel | None = None
    j12: Momentum | None = None
    """The sum of the two diatoms' angular momenta."""

    @property
    def couplings(self) -> range:
        """The values of j12 that the state includes, downwards. With an atom as X, it is L."""
        if self.j12 is not None:
            return range(self.j12, self.j12 - 1, -1)
        j2 = self.XW.j if self.XW else 0
        return range(self.L + j2, abs(self.L - j2) - 1, -1)

    @model_validator(mode="before")
    @classmethod
    def _rotation(cls, table: Any) -> Any:
        """Labels call a diatom's rotation j, so that key cannot be taken for J."""
        if not isinstance(table, dict):
            return table
        check_one_state(table)
        if "j" in table:
            raise ValueError(
                "'j' is ambiguous. Write L for the reactant's rotation, or J for the total "
                "angular momentum."
            )
        lowered = {str(key).lower(): value for key, value in table.items()}
        in_label = re.search(r"(?<![a-z])[jl]\s*=\s*(\d{1,9})", str(lowered.get("level")), re.I)
        if in_label and "l" not in lowered:
            return table | {"L": int(in_label[1])}
        if in_label and str(lowered["l"]) != in_label[1]:
            raise ValueError(f"L = {lowered['l']}, but the level has {in_label[0]}. Leave L out.")
        return table

    @field_validator("level", mode="before")
    @classmethod
    def _in_range(cls, level: Any) -> Any:
        if isinstance(level, str):
            if len(level) > 9 or not level.strip().isdecimal():
                return level
            level = int(level)
        if isinstance(level, bool) or not isinstance(level, int | float) or level % 1:
            raise ValueError('give an index from 0, or a label such as "(1,0,0)".')
        if not 0 <= level < MAX_LEVELS:
            raise ValueError(f"levels count from 0, up to {MAX_LEVELS - 1}.")
        return level


class Packet(Settings):
    centre_bohr: Length | None = None
    width_bohr: Annotated[float, Field(ge=0.01, le=100)] | None = None
    energy_ev: Energy | None = None


class PropagationSettings(Settings):
    time_au: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """None runs until the flux has died away."""
    step_au: Annotated[float, Field(ge=0.001, le=1000)] | None = None
    splitting: Literal["unitary", "paper"] = "unitary"
    coupling: Literal["coriolis", "sudden"] = "coriolis"


class Flux(Settings):
    R3_bohr: Length | None = None
    products: Products = "all"
    separation_bohr: Annotated[float, Field(ge=1, le=100)] | None = None
    """The distance between the products at which their states are read."""
    longest_bond_bohr: dict[Product, Annotated[float, Field(ge=0.5, le=100)]] | None = None
    """How far each new bond is followed there. A product that cannot form is left out."""


class AbsorberSettings(Settings):
    start_bohr: Length | None = None
    strength: Annotated[float, Field(gt=0, le=100)] | None = None
    power: Annotated[float, Field(gt=0, le=10)] | None = None
    from_time_au: Annotated[float, Field(ge=0)] = 0


class Absorbers(Settings):
    R: AbsorberSettings = AbsorberSettings()
    R3: AbsorberSettings = AbsorberSettings()


class Parallel(Settings):
    kcol: Annotated[Whole, Field(ge=1)] | None = None
    exchange: Literal["shared", "two-sided", "one-sided"] | None = None
    bits: Literal[16, 20, 24, 32] | None = None
    checkpoint_every_s: Annotated[float, Field(ge=0)] = 600


class ElectronicLevel(Settings):
    degeneracy: Annotated[Whole, Field(ge=1, le=1000)]
    energy_cm1: Annotated[float, Field(ge=0, le=1e6)] = 0


class Electronic(Settings):
    """The share of collisions that happen on this surface: its degeneracy over the reactants'."""

    degeneracy: Annotated[Whole, Field(ge=1, le=1000)] = 1
    reactants: Annotated[tuple[ElectronicLevel, ...], Field(min_length=1, max_length=100)]


class SpinWeights(Settings):
    """The nuclear spin weights of a diatom's even and odd j."""

    even: Annotated[float, Field(ge=0, le=1e6)]
    odd: Annotated[float, Field(ge=0, le=1e6)]

    @model_validator(mode="after")
    def _not_both_zero(self) -> Self:
        if not (self.even or self.odd):
            raise ValueError("even and odd cannot both be 0.")
        return self


class EvenlySpaced(Settings):
    first: float
    last: float
    count: Annotated[Whole, Field(ge=2, le=MAX_ENERGIES)]


def _spelled_out(values: Any) -> Any:
    """A list, from a list, one number or a table of first, last and count."""
    if isinstance(values, dict):
        sweep = EvenlySpaced.model_validate(values)
        step = (sweep.last - sweep.first) / (sweep.count - 1)
        return [float(f"{sweep.first + n * step:.12g}") for n in range(sweep.count)]
    return [values] if isinstance(values, int | float) else values


def _listed(tables: Any) -> Any:
    return tables if isinstance(tables, list | tuple) else [tables]


_Series = (BeforeValidator(_spelled_out), Field(min_length=1, max_length=MAX_ENERGIES))


class Job(Settings):
    compute: Literal["levels", "probability", "cross_section", "rate", "thermal_rate"] = (
        "probability"
    )
    surface: SurfaceSettings
    atoms: ReactionAtoms
    model: Literal["full", "c3v"] | None = None
    """Which of the atoms' motions are followed. The default is all of them."""
    frozen: (
        Annotated[
            dict[str, Annotated[float, BeforeValidator(_no_truth_value)]], Field(max_length=12)
        ]
        | None
    ) = None
    """Values at which coordinates are held, by the keys of `Arrangement.frozen_keys`."""
    initial: Annotated[
        tuple[Initial, ...], BeforeValidator(_listed), Field(min_length=1, max_length=200)
    ] = (Initial(),)
    energies_ev: Annotated[tuple[Energy, ...], *_Series] | None = None
    temperatures_k: (
        Annotated[tuple[Annotated[float, Field(ge=10, le=20_000)], ...], *_Series] | None
    ) = None
    electronic: Electronic | None = None
    spin_weights: SpinWeights | None = None
    levels: Annotated[Whole, Field(ge=1, le=MAX_LEVELS)] | None = None
    J_max: Momentum | None = None
    products: Literal["totals", "states"] = "totals"
    angles_deg: (
        Annotated[
            tuple[Annotated[float, Field(ge=0, le=180)], ...],
            BeforeValidator(_spelled_out),
            Field(min_length=1, max_length=MAX_ANGLES),
        ]
        | None
    ) = None
    J_step: Annotated[Whole, Field(ge=1, le=MAX_J)] | None = None
    """The widest gap between the J that are computed. Those between are interpolated."""

    accuracy: Accuracy = "normal"
    convergence: bool = False
    pilot: bool = True
    potential_cap_ev: Annotated[float, Field(ge=0.1, le=1000)] | None = None
    grid: Grid = Grid()
    packet: Packet = Packet()
    propagation: PropagationSettings = PropagationSettings()
    flux: Flux = Flux()
    absorber: Absorbers = Absorbers()

    device: Literal["auto", "cpu", "gpu"] = "auto"
    parallel: Parallel = Parallel()

    @model_validator(mode="before")
    @classmethod
    def _in_scope(cls, table: Any) -> Any:
        if isinstance(table, dict):
            check_one_state(table)
        return table

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.compute in ("probability", "cross_section") and not self.energies_ev:
            raise ValueError("give the collision energies, such as energies_ev = [0.4, 0.5].")
        is_rate = self.compute in ("rate", "thermal_rate")
        if is_rate and not self.temperatures_k:
            raise ValueError("a rate needs temperatures, such as temperatures_k = [300, 500].")
        if not is_rate and (self.temperatures_k or self.electronic):
            raise ValueError(
                'temperatures_k and electronic need compute = "rate" or "thermal_rate".'
            )
        if self.compute == "probability" and self.J_max is not None:
            raise ValueError("J_max ends a cross section's sum. For a probability, set initial.J.")
        if self.J_step and not self.sums_over_J:
            raise ValueError("J_step belongs to a cross section or a rate. Remove it.")
        if len(self.initial) * len(self.energies_ev or ()) > MAX_RESULTS:
            raise ValueError(
                f"initial states times energies may be {MAX_RESULTS:,} at most. Split the job."
            )
        for state in self.initial:
            self._check_projectile(state)
            self._check_state(state)
        self._check_products()
        self._check_thermal()
        return self

    def _check_thermal(self) -> None:
        if self.compute != "thermal_rate":
            if self.spin_weights:
                raise ValueError('spin_weights needs compute = "thermal_rate".')
            return
        if len(self.atoms.listed()) > 3:
            raise ValueError(
                "a thermal rate is for three atoms. With more, list levels in [[tdwp.initial]], "
                'and compute = "rate" gives the rate of each.'
            )
        if self.initial != (Initial(),):
            raise ValueError(
                "a thermal rate chooses its own initial states. Remove [tdwp.initial], or set "
                'compute = "rate" for the rate of each.'
            )

    def _check_products(self) -> None:
        if self.angles_deg and (self.products, self.compute) != ("states", "cross_section"):
            raise ValueError('angles_deg needs products = "states" and compute = "cross_section".')
        if self.products != "states":
            if self.flux.separation_bohr or self.flux.longest_bond_bohr:
                raise ValueError('flux.separation_bohr and its bonds need products = "states".')
            return
        if len(self.atoms.listed()) > 3:
            raise ValueError(
                'products = "states" is for three atoms. With more, the result gives the '
                "reaction's totals, summed over the products' states. Remove products."
            )
        if self.compute not in ("probability", "cross_section"):
            raise ValueError(
                'products = "states" needs compute = "probability" or "cross_section".'
            )
        if (self.J_step or 1) > 1:
            raise ValueError('products = "states" needs the amplitudes of every J. Remove J_step.')
        if self.propagation.coupling == "sudden":
            raise ValueError(
                "the product states need the Coriolis coupling, since the products leave along "
                "another axis. Remove propagation.coupling."
            )
        if len(self.energies_ev or ()) > MAX_STATE_ENERGIES:
            raise ValueError(
                f'products = "states" takes at most {MAX_STATE_ENERGIES} energies. Split the job.'
            )

    def _check_projectile(self, state: Initial) -> None:
        if not self.atoms.W:
            if state.XW or state.j12 is not None or self.grid.j2_max is not None:
                raise ValueError(
                    "initial.XW, initial.j12 and grid.j2_max are for two diatoms. Add the atom W "
                    "to [tdwp.atoms], or remove them."
                )
            return
        level = state.XW or ProjectileLevel()
        if level.v and self.frozen:
            raise ValueError("a frozen bond does not vibrate. Remove frozen, or initial.XW.v.")
        low = abs(state.L - level.j)
        high = state.L + level.j
        is_open = self.compute == "probability" and len(state.couplings) > 1
        if is_open or not low <= state.couplings[0] <= high:
            raise ValueError(
                f"L = {state.L} and XW's j = {level.j} add up to a j12 of {low} to {high}. Set "
                "initial.j12 to one of those."
            )

    def _check_state(self, state: Initial) -> None:
        if self.sums_over_J and (state.J, state.K, state.parity) != (None, None, None):
            raise ValueError(
                f"a {self.compute.replace('_', ' ')} sums over J, K and parity. Remove them from "
                "[tdwp.initial]; J_max ends the sum early."
            )
        rotation = state.couplings[0]
        if (state.K or 0) > min(state.J or 0, rotation):
            raise ValueError(
                f"initial K = {state.K} exceeds J = {state.J or 0} or "
                f"{'j12' if self.atoms.W else 'L'} = {rotation}, of which it is a projection. "
                "Lower K."
            )

    @property
    def sums_over_J(self) -> bool:
        return self.compute in ("cross_section", "rate", "thermal_rate")

    def changed(self, values: dict[str, Any]) -> Self:
        """A copy with new values at dotted keys such as "grid.R.points"."""
        return self.changed_to(type(self), values)

    def changed_to(self, kind: type[AnyJob], values: dict[str, Any]) -> AnyJob:
        """As `changed`, for values that make it a job of another kind."""
        table = self.table()
        for key, value in values.items():
            *parents, name = key.split(".")
            inner = table
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[name] = value
        table["surface"] = self.surface
        try:
            validate(Job, table, "", "tdwp")  # The limits are those of a job file.
        except InputError as error:
            raise InputError(
                f"The numerics chosen for these energies and masses pass a limit:\n{error}\n"
                "Narrow the band of energies, lower the accuracy, or state that key."
            ) from None
        return kind.model_validate(table)

    def table(self) -> dict[str, Any]:
        """As a job file would state it."""
        table = self.model_dump(mode="json", exclude_none=True, exclude={"surface"})
        if len(self.initial) == 1:
            table["initial"] = table["initial"][0]
        return {**table, "surface": self.surface.table()}

    def physics(self) -> dict[str, Any]:
        """What a stored run depends on: all but the keys that may change when it is continued.

        Keys at their defaults are left out, so that a release which adds one finds the old runs.
        """
        free = {"device", "parallel", "convergence", "pilot", "surface"}
        free |= {"J_max", "J_step", "angles_deg"}
        table = self.model_dump(mode="json", exclude_defaults=True, exclude=free)
        table.setdefault("propagation", {}).pop("time_au", None)
        return {**table, "surface": self.surface.table()}

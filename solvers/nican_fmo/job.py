"""The [fmo] table of a job file. Atoms and fragments count from 1 here."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from nican.config import Settings

Distance = Annotated[float, Field(ge=0)]
"""A separation in units of the two atoms' van der Waals radii."""


def _spell_out(atoms: Any) -> Any:
    """Turn text such as "1-9, 12" into the list that it stands for."""
    from nican_fmo.ranges import parse_ranges

    return parse_ranges(atoms) if isinstance(atoms, str) else atoms


Atoms = Annotated[list[int], BeforeValidator(_spell_out)]
Selection = str | int


class Approximations(Settings):
    """GAMESS's distance approximations, by GAMESS's names. Zero switches one off."""

    respap: Distance = 0.0
    """Beyond this, a fragment's field comes from its orbital populations."""
    resppc: Distance = 2.0
    """Beyond this, from its Mulliken charges."""
    resdim: Distance = 2.0
    """Beyond this, a pair's energy is electrostatic."""
    rcorsd: Distance = 2.0
    """Beyond this, a pair has no correlation energy."""
    ritrim: tuple[float, float, float, float] = (1.25, -1.0, 2.0, 2.0)
    """The first three choose the trimers to solve, and the fourth those to correlate."""
    modesp: Literal[0, 1] = 0
    """With 1, each block of an unbonded n-mer's field is approximated as its own fragments' is."""

    def for_order(self, order: int) -> "Approximations":
        """FMO3 has tighter defaults for whatever the job leaves out."""
        if order < 3:
            return self
        tighter = {"resppc": 2.5, "resdim": 3.25, "rcorsd": 3.25, "modesp": 1}
        return Approximations(**tighter | self.model_dump(exclude_unset=True))


class Scf(Settings):
    max_cycles: Annotated[int, Field(ge=1, le=10_000)] = 100
    """Iterations of one n-mer's SCF, for each remedy."""
    max_sweeps: Annotated[int, Field(ge=1, le=10_000)] = 100
    """Passes over the monomers, until their field is self-consistent."""
    density_tolerance: Annotated[float, Field(ge=1e-11, le=1e-4)] = 1e-7


class Job(Settings):
    geometry: str | None = None
    model: int | None = None
    altloc: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    basis: Annotated[str, Field(min_length=1, max_length=200)] = "6-31g*"
    cartesian: bool = False
    method: Literal["rhf", "mp2"] = "rhf"
    order: Annotated[int, Field(ge=1, le=3)] = 2
    charge: int | None = None
    fragments: Annotated[list[Atoms], Field(min_length=1)] | None = None
    names: list[str] | None = None
    charges: list[int] | None = None
    atom_charges: dict[str, int] = Field(default_factory=dict)
    cut_bonds: list[tuple[int, int]] | None = None
    hybrids: Annotated[list[list[float]], Field(min_length=5, max_length=5)] | None = None
    ligand: Selection | list[Selection] | None = None
    approximations: Approximations = Field(default_factory=Approximations)
    scf: Scf = Field(default_factory=Scf)

    @field_validator("hybrids")
    @classmethod
    def _rectangular(cls, rows: list[list[float]] | None) -> list[list[float]] | None:
        if rows and len(lengths := {len(row) for row in rows}) > 1:
            raise ValueError(
                f"its rows have {' and '.join(map(str, sorted(lengths)))} numbers. "
                "Give each row one coefficient for each of carbon's basis functions."
            )
        return rows

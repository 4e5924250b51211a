"""The solver for scripts and notebooks. It needs no manager, and gives the same numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nican.base.config import as_in_a_file, read_toml, validate
from nican.errors import InputError
from nican_tdwp.model.constants import Array
from nican_tdwp.model.job import Job
from nican_tdwp.numerics.convergence import MAIN_KEYS
from nican_tdwp.numerics.study import Study
from nican_tdwp.present.show import state_name, states_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from mpi4py import MPI


@dataclass(frozen=True, eq=False)
class Result:
    """The first initial state's numbers. NaN marks an energy or temperature that has none."""

    data: dict[str, Any] = field(repr=False)
    """All that `nican run --json` would print for the solver."""

    def __repr__(self) -> str:
        return f"<nican_tdwp.Result: {self.data['compute']} of {state_name(self.data)}>"

    def _array(self, key: str) -> Array:
        if key not in self.data:
            raise AttributeError(f'A job with compute = "{self.data["compute"]}" gives no {key}.')
        return np.array(self.data[key], dtype=float)

    @property
    def levels_cm1(self) -> Array:
        return self._array("levels_cm1")

    @property
    def labels(self) -> list[str]:
        """Of the levels, or of a collision's initial level."""
        return self.data.get("labels") or [self.data["initial"]["label"]]

    @property
    def collision_energy_ev(self) -> Array:
        return self._array("collision_energy_ev")

    @property
    def probability(self) -> Array:
        return self._array("probability")

    @property
    def cross_section_bohr2(self) -> Array:
        return self._array("cross_section_bohr2")

    @property
    def rate_cm3_per_s(self) -> Array:
        return self._array("rate_cm3_per_s")

    @property
    def error(self) -> Array:
        """Of what the job computes, in the same unit."""
        return self._array(MAIN_KEYS[self.data["compute"]][1])

    @property
    def states(self) -> list[Result]:
        """One result for each initial state."""
        common = {key: self.data[key] for key in ("compute", "reactant")}
        return [Result(common | state) for state in states_of(self.data)]

    def figures(self) -> dict[str, Figure]:
        from nican_tdwp.present.plots import figures

        return figures(self.data)


def run(
    job: str | PathLike[str] | Mapping[str, Any] | None = None,
    /,
    *,
    out: str | PathLike[str] | None = None,
    comm: MPI.Intracomm | None = None,
    threads: int = 1,
    **keys: Any,
) -> Result:
    """Run a job file, or a mapping like its [tdwp] table. Keywords replace its top-level keys.

    NumPy arrays may stand for lists, and `surface={"python": function, ...}` takes a function.
    With `out`, that folder gets the tables, plots and checkpoints, and a second call resumes.
    With `comm`, call this on all its ranks alike: they share the work, and each gets the result.
    Each rank uses `threads` threads.
    """
    from nican_clients.starting.calling import call_solver
    from nican_tdwp import planning
    from nican_tdwp.compute import compute

    study = _study(job, keys)
    planned = planning.plan(study, detailed=False)
    data = call_solver(
        "tdwp",
        planned.fingerprint,
        partial(compute, study),
        out=out,
        comm=comm,
        threads=threads,
        demand=planned.demand,
    )
    return Result(data)


def plan(
    job: str | PathLike[str] | Mapping[str, Any] | None = None, /, **keys: Any
) -> dict[str, Any]:
    """The grid that `run` would use, and the cost of each accuracy, as `nican plan` gives them."""
    from nican_tdwp import planning

    return planning.plan(_study(job, keys), detailed=True).summary


def _study(job: str | PathLike[str] | Mapping[str, Any] | None, keys: dict[str, Any]) -> Study:
    if job is None or isinstance(job, Mapping):
        return Study.of(validate(Job, as_in_a_file({**(job or {}), **keys}), "The job"), Path.cwd())
    path = Path(job)
    table = next((v for name, v in read_toml(path).items() if name.lower() == "tdwp"), None)
    if not isinstance(table, dict):
        raise InputError(f"{path} has no [tdwp] table.")
    kept = {name: v for name, v in table.items() if name.lower() not in map(str.lower, keys)}
    return Study.of(validate(Job, kept | as_in_a_file(keys), path, "tdwp"), path.parent)

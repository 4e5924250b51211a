"""FMO from Python, with the results of the command line."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray

from nican.errors import InputError
from nican_clients import Session
from nican_clients.starting.calling import call_solver
from nican_fmo import driver, loading, planning
from nican_fmo.model.results import Result
from nican_fmo.model.system import System


@runtime_checkable
class Mole(Protocol):
    """What is read from a PySCF molecule."""

    basis: Any
    cart: bool
    charge: int
    spin: int

    def atom_coords(self, unit: str) -> NDArray[np.float64]: ...


@runtime_checkable
class Atoms(Protocol):
    """What is read from ASE's atoms."""

    def get_atomic_numbers(self) -> Any: ...

    def get_positions(self) -> Any: ...

    def get_pbc(self) -> Any: ...


Molecule = str | os.PathLike[str] | Mole | Atoms | Sequence[str | int] | NDArray[Any]


def run(
    molecule: Molecule,
    positions: ArrayLike | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    comm: MPI.Intracomm | None = None,
    threads: int = 1,
    **job: Any,
) -> Result:
    """Compute a file, a PySCF `Mole`, ASE `Atoms`, or elements at `positions` in ångström.

    The other keywords are the keys of a job file, such as `basis`, `method` and `fragments`, and
    count atoms from 1. A `Mole` supplies `basis`, `cartesian` and `charge` where they are left
    out. Finished tasks are stored in the folder `out`, and a second call resumes from it. With
    `comm`, call this on all its ranks alike: they divide the tasks, and each gets the result.
    Each rank gives `threads` threads to its linear algebra, which pays only for large fragments.

    >>> result = run(["H", "H"], [[0, 0, 0], [0, 0, 0.74]], basis="sto-3g", order=1)
    >>> round(result.energies["fmo1_rhf"], 5)
    -1.11676
    """
    system = _system(molecule, positions, job)

    def compute(session: Session) -> Result | None:
        outcome = driver.run(system, session)
        return outcome.result if outcome else None

    return call_solver("fmo", system.fingerprint(), compute, out=out, comm=comm, threads=threads)


def plan(molecule: Molecule, positions: ArrayLike | None = None, **job: Any) -> dict[str, Any]:
    """The fragments, charges and tasks that `run` would compute, as `nican plan` gives them."""
    return planning.plan(_system(molecule, positions, job), detailed=True).summary


def _system(molecule: Any, positions: ArrayLike | None, job: dict[str, Any]) -> System:
    has_own_positions = isinstance(molecule, str | os.PathLike | Mole | Atoms)
    if has_own_positions == (positions is not None):
        raise InputError(
            "Give a path, a PySCF Mole or ASE Atoms alone, or a list of elements with positions."
        )
    if positions is not None:
        return loading.from_arrays(molecule, positions, **job)
    if isinstance(molecule, str | os.PathLike):
        return loading.from_file(Path(molecule), **job)
    if "units" in job:
        raise InputError("A Mole or Atoms knows its own units. Leave units out.")
    if isinstance(molecule, Mole):
        return _from_mole(molecule, job)
    if np.any(molecule.get_pbc()):
        raise InputError("These Atoms are periodic, and FMO here is not. Set their pbc to False.")
    return loading.from_arrays(molecule.get_atomic_numbers(), molecule.get_positions(), **job)


def _from_mole(mole: Any, job: dict[str, Any]) -> System:
    potentials = mole.ecp.values() if isinstance(mole.ecp, dict) else [mole.ecp]
    refusals = {
        "has no atoms. Call its build() first": not mole.natm,
        "has unpaired electrons, and only closed shells are supported": mole.spin,
        "is periodic, and FMO here is not": hasattr(mole, "lattice_vectors"),
        "has other core potentials than its basis's own, which are the ones used here": (
            mole.has_ecp() and any(str(p).lower() != str(mole.basis).lower() for p in potentials)
        ),
        "has ghost atoms. Remove them": not mole.atom_charges().all(),
        "has no single name for its basis. Give one as basis=": (
            "basis" not in job and not isinstance(mole.basis, str)
        ),
    }
    for reason, holds in refusals.items():
        if holds:
            raise InputError(f"This Mole {reason}.")
    own = {"basis": mole.basis, "cartesian": bool(mole.cart), "charge": mole.charge}
    return loading.from_arrays(mole.elements, mole.atom_coords("angstrom"), **own | job)

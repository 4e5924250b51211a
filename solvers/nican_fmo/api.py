"""FMO from Python, with the results of the command line."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray

from nican.errors import InputError
from nican_clients import Session
from nican_clients.starting.calling import call_solver
from nican_fmo import driver, loading, planning, resuming
from nican_fmo.model.geometry import Stated, periodic
from nican_fmo.model.results import Result
from nican_fmo.model.series import SeriesResult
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


MoleculeLike = str | os.PathLike[str] | Mole | Atoms | Sequence[str | int] | NDArray[Any]


def run(
    molecule: MoleculeLike,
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

    def load(keys: dict[str, Any]) -> System:
        return system_of(molecule, positions, job | keys)

    system = load({} if out is None else resuming.keys_to_resume(load, [Path(out)], True))
    if system.job.ligands or system.job.models:
        raise InputError("`ligands` and `models` give several results. Call `run_series` for them.")

    def compute(session: Session) -> Result | None:
        outcome = driver.run(system, session)
        return outcome.result if outcome else None

    return call_solver("fmo", system.fingerprint(), compute, out=out, comm=comm, threads=threads)


def run_series(
    molecule: MoleculeLike,
    positions: ArrayLike | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    comm: MPI.Intracomm | None = None,
    threads: int = 1,
    **job: Any,
) -> SeriesResult:
    """As `run`, for a job with `ligands` or `models`. An entry that was skipped has an `error`."""
    series = loading.series_of(system_of(molecule, positions, job))
    if series is None:
        raise InputError("A series needs `ligands` or `models`. For one system, call `run`.")

    def compute(session: Session) -> SeriesResult | None:
        outcome = driver.run_series(series, session)
        return outcome.result if outcome else None

    fingerprint = series.host.fingerprint()
    return call_solver("fmo", fingerprint, compute, out=out, comm=comm, threads=threads)


def plan(molecule: MoleculeLike, positions: ArrayLike | None = None, **job: Any) -> dict[str, Any]:
    """The fragments, charges and tasks that `run` would compute, as `nican plan` gives them."""
    return planning.plan(system_of(molecule, positions, job), detailed=True).summary


def system_of(molecule: Any, positions: ArrayLike | None, job: dict[str, Any]) -> System:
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
    numbers = molecule.get_atomic_numbers()
    return loading.from_arrays(numbers, molecule.get_positions(), _stated_by_ase(molecule), **job)


def _stated_by_ase(atoms: Any) -> Stated:
    """Its cell, and the charge and spin in its `info` or its initial charges and moments."""
    stated = Stated()
    if np.any(atoms.get_pbc()):
        stated = periodic(np.array(atoms.get_cell()), np.array(atoms.get_pbc()).tolist())
    info = getattr(atoms, "info", {})
    arrays = getattr(atoms, "arrays", {})
    charge = info.get("charge")
    if charge is None and np.any(arrays.get("initial_charges", 0)):
        charge = arrays["initial_charges"].sum()
    spin = info.get("spin", info.get("multiplicity"))
    try:
        if charge is not None and abs(float(charge) - round(float(charge))) > 0.1:
            raise ValueError
        total = None if charge is None else round(float(charge))
        # To some programs `spin` is 2S and to others 2S + 1, so 0 and 1 both pair all electrons.
        unpaired = None if spin is None else max(0, int(spin) - 1)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"These Atoms state a charge of {charge} and a spin of {spin}. Make them whole numbers."
        ) from None
    # Opposed moments, as in a broken-symmetry singlet, are unpaired electrons too.
    moments = round(float(np.abs(arrays.get("initial_magmoms", 0)).sum()))
    return replace(stated, charge=total, unpaired=moments or unpaired)


def _from_mole(mole: Any, job: dict[str, Any]) -> System:
    potentials = mole.ecp.values() if isinstance(mole.ecp, dict) else [mole.ecp]
    refusals = {
        "has no atoms. Call its build() first": not mole.natm,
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
    positions = mole.atom_coords("angstrom")
    return loading.from_arrays(mole.elements, positions, Stated(unpaired=mole.spin), **own | job)

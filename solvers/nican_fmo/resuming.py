"""Resume a folder that release 0.1.0 wrote, with the fragments, charges and hybrids that it had.

Its fragments follow from the structure. Its charges are read from the stored monomers, and those of
monomers that were never stored are tried in turn. The folder's fingerprint, which is a hash of them
all, tells when they are right, so no task can be resumed with any other.
"""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from nican.errors import InputError
from nican_fmo.fragmenting.charges.residues import standard_name
from nican_fmo.fragmenting.names import by_fragment
from nican_fmo.model.elements import IS_METAL
from nican_fmo.model.fingerprint import first_inputs
from nican_fmo.model.system import System
from nican_fmo.resources.store import Store, first_release_header

_BEGUN = {"begun_by": "0.1.0"}
_MOST_TRIES = 20_000
_STEPS = (-2, 2, -4, 4)
_METAL_STEPS = (2, 4, -2, 6, 8)
_CHARGE_KEYS = ("charge", "charges", "fragment_charges", "atom_charges")


def keys_to_resume(
    load: Callable[[dict[str, Any]], System], folders: Sequence[Path], is_chosen: bool
) -> dict[str, Any]:
    """The keys to add to a job to resume one of these folders, or none if it needs none.

    `load` gives the job's system with some keys added. Unless the user has chosen the folder, it
    must have been begun with the same stated charges.
    """
    begun = {folder: header for folder in folders if (header := _header(folder, is_chosen))}
    if not begun:
        return {}
    with suppress(InputError):
        if load({}).fingerprint() in [header["fingerprint"] for header in begun.values()]:
            return {}
    try:
        system = load(_BEGUN)
    except InputError:
        return {}
    if (
        system.fingerprint()
        != hashlib.sha256(json.dumps(first_inputs(system)).encode()).hexdigest()
    ):
        return {}  # The job has a setting that 0.1.0 lacked.
    for folder, header in begun.items():
        if is_chosen or _has_same_statements(folder, system):
            charges = _charges(system, _stored_charges(folder, header, system), header)
            if charges is not None:
                return _BEGUN | {"charges": charges}
    return {}


def _header(folder: Path, is_chosen: bool) -> dict[str, Any] | None:
    """A run that stored no task has only its fingerprint, in run.json."""
    if not is_chosen or any(folder.glob("tasks/*.tasks")):
        return first_release_header(folder / "tasks")
    with suppress(OSError, ValueError, KeyError, TypeError):
        return {"fingerprint": json.loads((folder / "run.json").read_bytes())["fingerprint"]}
    return None


def _has_same_statements(folder: Path, system: System) -> bool:
    try:
        orders = json.loads((folder / ".orders.json").read_bytes())
        # Release 0.1.0 kept the table at the top.
        table = orders["job"]["source"]["table"] if "job" in orders else orders["table"]
        used = {key.lower() for key in table}
    except (OSError, ValueError, KeyError, TypeError):
        return True
    if "begun_by" in used:
        used.discard("charges")
    return used & set(_CHARGE_KEYS) <= system.job.model_fields_set


def _stored_charges(folder: Path, header: dict[str, Any], system: System) -> dict[int, int]:
    """A monomer's Mulliken charges add up to its charge."""
    charges = {}
    hashes = header["fingerprint"], header.get("basis", "")
    with closing(Store(folder / "tasks", *hashes, note=lambda _: None)) as store:
        with suppress(InputError):
            store.scan()
        for index in range(len(system.fragments)):
            if record := store.get(f"sweep 1: monomer {index + 1}"):
                charges[index] = round(float(record["charges"].sum()))
    return charges


def _charges(system: System, stored: dict[int, int], header: dict[str, Any]) -> list[int] | None:
    """The fragments' charges that give the folder's fingerprint, if any of those tried do."""
    inputs = first_inputs(system)
    # The text that is hashed, but for the charges, is made once.
    start = hashlib.sha256(f"{json.dumps(inputs[:2])[:-1]}, [".encode())
    atoms = [f"[{json.dumps(fragment.atoms)}, " for fragment in system.fragments]
    end = f"], {json.dumps(inputs[3:])[1:]}"
    job = system.job
    if job.charges or job.fragment_charges:  # Those must not give way to another job's.
        stated = [fragment.charge for fragment in system.fragments]
        keys = set(range(len(stated))) if job.charges else set()
        keys |= by_fragment("", job.fragment_charges, system.fragments, system.geometry).keys()
        stored = stored | {index: stated[index] for index in keys}
    tries = min(_MOST_TRIES, 100 * _MOST_TRIES // len(atoms))
    for charges in itertools.islice(_candidates(system, stored), tries):
        if job.charge in (None, sum(charges)):
            digest = start.copy()
            listed = ", ".join(
                f"{own}{charge}]" for own, charge in zip(atoms, charges, strict=True)
            )
            digest.update(f"{listed}{end}".encode())
            if digest.hexdigest() == header["fingerprint"]:
                return charges
    return None


def _candidates(system: System, known: dict[int, int]) -> Iterator[list[int]]:
    """The likeliest charges, and then those that differ in ever more places.

    Every fragment's electrons were paired, so its charge can differ only by an even number. Equal
    molecules mostly had equal charges, so they change together first.
    """
    likeliest = [known.get(index, each.charge) for index, each in enumerate(system.fragments)]
    yield likeliest
    residues = system.geometry.residues
    alike = defaultdict(list)
    for index, fragment in enumerate(system.fragments):
        is_water = sorted(system.numbers[list(fragment.atoms)]) == [1, 1, 8]
        is_standard = bool(residues) and all(standard_name(residues[a]) for a in fragment.atoms)
        if index not in known and not is_water and not is_standard:
            alike[tuple(sorted(system.numbers[list(fragment.atoms)].tolist()))].append(index)
    sets = [(own, formula) for formula, own in alike.items()]
    sets += [([index], formula) for own, formula in sets if len(own) > 1 for index in own]
    for count in range(1, len(sets) + 1):
        for chosen in itertools.combinations(sets, count):
            options = [_METAL_STEPS if IS_METAL[list(f)].any() else _STEPS for _, f in chosen]
            for steps in itertools.product(*options):
                charges = list(likeliest)
                for (own, _), step in zip(chosen, steps, strict=True):
                    for index in own:
                        charges[index] += step
                yield charges

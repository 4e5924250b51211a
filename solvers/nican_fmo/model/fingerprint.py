"""A hash of all that a system's stored tasks depend on.

A new setting joins the hash by itself once it differs from its default, so two different jobs can
never resume each other's tasks. Folders that were written before the setting existed still match,
since it is left out at its default.
"""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np
from pydantic import BaseModel

_NO_EFFECT = {
    "name",
    "names",
    "notes",
    "is_unusual",
    "ligand",
    "pairs",
    "ligands",
    "models",
    "binding",
    "within_angstrom",
    "optimise",
    "frozen_atoms",
    "max_cycles",
    "max_sweeps",
}
"""The fields that change no stored task."""
_RESOLVED = {
    *("model", "altloc", "units", "unwrap", "begun_by"),
    *("charges", "fragment_charges", "atom_charges", "multiplicities"),
    *("cut_bonds", "add_cuts", "remove_cuts"),
}
"""The keys that only choose the atoms, fragments, charges and cuts, which are hashed themselves."""
_FIRST_APPROXIMATIONS = ("respap", "resppc", "resdim", "rcorsd", "ritrim", "modesp")
_ALWAYS_HASHED = {
    *("geometry", "fragments", "atoms", "charge", "cuts", "hybrids"),
    *("basis", "cartesian", "method", "order", "density_tolerance", *_FIRST_APPROXIMATIONS),
}
"""Those of release 0.1.0, which `first_inputs` holds."""
_LEFT_OUT = _NO_EFFECT | _RESOLVED | _ALWAYS_HASHED


def fingerprint(system: Any) -> str:
    inputs = first_inputs(system)
    later = _changed(system)
    for index, fragment in enumerate(system.fragments):
        if changes := _changed(fragment):
            later[f"fragment {index + 1}"] = changes
    if later:
        inputs.append(later)
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def first_inputs(system: Any) -> list[Any]:
    """What release 0.1.0 hashed, in its order."""
    return [
        system.numbers.tolist(),
        (system.positions_angstrom + 0.0).tolist(),  # Adding zero turns -0.0 into 0.0.
        [(fragment.atoms, fragment.charge) for fragment in system.fragments],
        [(cut.detached, cut.attached) for cut in system.cuts],
        None if system.hybrids is None else system.hybrids.tolist(),
        [system.basis.lower(), system.cartesian, system.method, system.order],
        {name: getattr(system.approximations, name) for name in _FIRST_APPROXIMATIONS},
        system.scf.density_tolerance,
    ]


def _changed(settings: Any) -> dict[str, Any]:
    """The fields of a dataclass or a model that count and are not at their defaults."""
    changes = {}
    for name, default in sorted(_defaults(settings).items()):
        if name in _LEFT_OUT:
            continue
        value = getattr(settings, name)
        if name in ("job", "scf", "approximations"):
            if inner := _changed(value):
                changes[name] = inner
        elif default is dataclasses.MISSING or _as_json(value) != _as_json(default):
            changes[name] = _as_json(value)
    return changes


def _defaults(settings: Any) -> dict[str, Any]:
    if isinstance(settings, BaseModel):
        return {
            name: field.get_default(call_default_factory=True)
            for name, field in type(settings).model_fields.items()
        }
    defaults = {}
    for field in dataclasses.fields(settings):
        factory = field.default_factory
        defaults[field.name] = field.default if factory is dataclasses.MISSING else factory()
    return defaults


def _as_json(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {
            each.name: _as_json(getattr(value, each.name)) for each in dataclasses.fields(value)
        }
    if isinstance(value, dict):
        return {str(key): _as_json(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_as_json(entry) for entry in value]
    return value.tolist() if isinstance(value, np.ndarray) else value

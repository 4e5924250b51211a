"""The settings that cannot go together."""

import math

from nican.errors import InputError
from nican_fmo.model.job import FmoJob
from nican_fmo.model.levels import MP2_SCALES, WAVE_FUNCTIONS, d3_damping
from nican_fmo.model.system import System


def check_combination(job: FmoJob) -> None:
    for key in ("ligand", "ligands"):
        if getattr(job, key) and job.order == 1:
            raise InputError(f"`{key}` ranks pair energies, so it needs `order` 2 or 3.")
    if job.solvent and job.order == 1:
        raise InputError("`solvent` screens the pair energies, so it needs `order` 2 or 3.")
    if job.dispersion:
        d3_damping(job.method)
    is_open = any(multiplicity > 1 for multiplicity in job.multiplicities.values())
    if is_open and job.open_shell == "rohf" and job.method in MP2_SCALES:
        raise InputError(
            f'{job.method} cannot go with `open_shell = "rohf"`, for which it has no one '
            'definition. Use "uhf".'
        )
    if job.counterpoise and job.order != 2:
        raise InputError("`counterpoise` corrects pairs and no trimers, so it needs `order = 2`.")
    if job.method in WAVE_FUNCTIONS and job.grid_level != FmoJob().grid_level:
        raise InputError(f"`grid_level` is for a functional, and {job.method} has no grid.")
    if job.ligands and job.ligand:
        raise InputError(
            "`ligand` names a molecule of the geometry, and `ligands` adds others. Set only one."
        )
    if job.models and job.ligands:
        raise InputError(
            "`models` cannot go with `ligands`, whose poses fit one model. Put the ligand into "
            "each model, and name it with `ligand`."
        )
    if job.models and job.model is not None:
        raise InputError("`model` chooses one model, and `models` several. Set only one.")
    if job.compute != "optimise" and job.optimise != FmoJob().optimise:
        raise InputError('The keys under `optimise` need `compute = "optimise"`.')
    needs_ligand = {
        "`models`": job.models,
        '`pairs = "ligand"`': job.pairs == "ligand",
        "`optimise.within_angstrom`": job.optimise.within_angstrom is not None,
        "`binding`": job.binding,
        '`counterpoise = "ligand"`': job.counterpoise == "ligand",
    }
    for setting, is_set in needs_ligand.items():
        if is_set and not (job.ligand or job.ligands):
            raise InputError(f"{setting} needs a ligand. Name one, as in `--set ligand=LIG`.")
    if job.binding and (job.pairs == "ligand" or job.order == 3):
        raise InputError('`binding` needs `order = 2` and `pairs = "all"`, which are its defaults.')
    if job.ligand_pairs_only and job.order == 3:
        raise InputError(
            "A ligand's pairs alone cannot go with `order = 3`, since trimers enter only the total "
            'energy. Use `order = 2`, or `pairs = "all"`.'
        )


def check_gradient(system: System) -> None:
    """Refuse whatever adds a term to the energy that the gradient lacks."""
    job = system.job
    if not job.has_gradient:
        return
    lacking = {
        f'`method = "{system.method}"`': system.method != "rhf",
        f"`order = {system.order}`": system.order != 2,
        "`solvent`": job.solvent,
        "`multiplicities`": any(fragment.multiplicity > 1 for fragment in system.fragments),
        "`counterpoise`": job.counterpoise,
        "`approximations.modesp = 1`": system.approximations.modesp == 1,
        "`ligands`": job.ligands,
        "`models`": job.models,
        "`binding`": job.binding,
        '`pairs = "ligand"`': job.pairs == "ligand",
    }
    for setting, is_set in lacking.items():
        if is_set:
            raise InputError(
                f'`compute = "{job.compute}"` cannot go with {setting}. Gradients are those of one '
                "structure's whole FMO2-RHF energy in vacuum, with or without `dispersion`."
            )
    if job.compute == "optimise" and not system.is_free.any():
        raise InputError("`optimise` freezes every atom. Name fewer in `optimise.frozen`.")
    for cut in () if system.twist_atoms else system.cuts:
        x, y, z = system.positions_angstrom[cut.attached] - system.positions_angstrom[cut.detached]
        if z < 0 and math.hypot(x, y) < 1e-3:
            raise InputError(
                f"The cut bond at atom {system.geometry.serials[cut.detached]} points along -z, "
                "where a table of `hybrids` turns abruptly and the energy has no gradient. Rotate "
                "the structure, or leave the table out."
            )


def check_ligand(system: System) -> System:
    """Return the system, if its ligand can be set apart from the rest as the job asks."""
    if not system.ligand:
        return system
    if not system.host and (system.ligand_pairs_only or system.job.binding):
        raise InputError("`ligand` names every fragment, so it has no partner. Name fewer.")
    for pair in system.bonded_pairs if system.job.binding else ():
        if (pair[0] in system.ligand) != (pair[1] in system.ligand):
            raise InputError(
                "`binding` needs a ligand that is a molecule of its own, but a bond joins "
                f"{' and '.join(map(system.describe, pair))}. Leave `binding` out."
            )
    return system

"""Turn a result into JSON, and write its tables and structures into the run's folder."""

from pathlib import Path

from nican.base.files import write_text
from nican_fmo.model.results import Result
from nican_fmo.model.series import SeriesResult
from nican_fmo.present import output
from nican_fmo.present.ligands.files import atom_lines, write_files
from nican_fmo.present.ligands.series import series_json
from nican_fmo.present.trajectory import xyz_text
from nican_fmo.present.views import Json


def save_result(result: Result, out: Path | None) -> Json:
    found = output.result_json(result)
    if out:
        output.write_pairs_csv(result, out / "pairs.csv")
        if result.steps:
            text = xyz_text(result.system, result.system.positions_angstrom, result.energy)
            write_text(out / "optimised.xyz", text)
        if result.steps and result.system.geometry.has_residues:
            write_text(out / "optimised.pdb", "\n".join(atom_lines(result.system, {})) + "\n")
        if "ligand" in found:
            write_files(found, [result.system], out)
    return found


def save_series(result: SeriesResult, out: Path | None) -> Json:
    found = series_json(result)
    if out and "ligands" in found:
        write_files(found, [entry.system for entry in result.entries], out)
    elif out and "ligand" in found:  # The frames' mean is shown on the first of them.
        write_files(found, [next(entry.system for entry in result.entries if entry.pairs)], out)
    return found

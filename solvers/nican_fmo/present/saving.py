"""Turn a result into JSON, and write its tables and structures into the run's folder."""

from pathlib import Path

from nican_fmo.model.results import Result
from nican_fmo.model.series import SeriesResult
from nican_fmo.present import output
from nican_fmo.present.ligands.files import write_files
from nican_fmo.present.ligands.series import series_json
from nican_fmo.present.views import Json


def save_result(result: Result, out: Path | None) -> Json:
    found = output.result_json(result)
    if out:
        output.write_pairs_csv(result, out / "pairs.csv")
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

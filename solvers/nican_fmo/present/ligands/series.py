"""A series as JSON: each ligand's ranking, or the frames' mean and spread."""

from typing import Any

import numpy as np

from nican_fmo.model.ranges import some
from nican_fmo.model.series import Entry, EntryResult, Series, SeriesResult
from nican_fmo.present.ligands.ranking import ligand_charge, ligand_json, ligand_name
from nican_fmo.present.output import system_json
from nican_fmo.present.terms import binding_json, terms_of
from nican_fmo.present.views import Json

_BAD_INPUT = 2
_FAILED = 1
"""The exit codes."""


def plan_json(series: Series) -> Json:
    key = "frames" if series.is_frames else "ligands"
    return {
        key: [_entry_json(series, entry) for entry in series.entries],
        **system_json(series.host),
    }


def series_json(result: SeriesResult) -> Json:
    series = result.series
    entries = [_result_json(series, entry) for entry in result.entries]
    done = [entry for entry in entries if "error" not in entry]
    found: Json = {"frames" if series.is_frames else "ligands": entries}
    if series.is_frames and done:
        found["ligand"] = _mean(series, done)
    if skipped := [entry for entry in result.entries if entry.error]:
        names = some([entry.name for entry in skipped])
        found["error"] = f"{len(skipped):,} of {len(entries):,} were skipped: {names}."
        found["exit_code"] = _FAILED if any(entry.system for entry in skipped) else _BAD_INPUT
    return found | system_json(series.host)


def _entry_json(series: Series, entry: Entry | EntryResult) -> Json:
    described: Json = {"name": entry.name}
    if entry.system:
        described["charge"] = ligand_charge(entry.system)
        described["notes"] = [note for note in entry.system.notes if note not in series.host.notes]
    if entry.error:
        described["error"] = entry.error
    return described


def _result_json(series: Series, entry: EntryResult) -> Json:
    described = _entry_json(series, entry)
    if entry.system is None or entry.pairs is None:
        return described
    described = ligand_json(entry.system, entry.pairs) | described
    described["solved_monomers"] = entry.solved_monomers
    if entry.energy is not None:
        described["energy"] = entry.energy
    if entry.binding:
        described["binding"] = binding_json(entry.binding)
    return described


def _mean(series: Series, frames: list[Json]) -> Json:
    """The atoms are the first frame's, and a partner's contacts those of its closest frame."""
    terms = terms_of(series.host)
    by_fragment: dict[int, list[Json]] = {}
    for frame in frames:
        for partner in frame["ranking"]:
            by_fragment.setdefault(partner["fragment"], []).append(partner)
    averaged = (*terms, "separation", "distance_angstrom", "charge_transfer")
    ranking = [
        min(partners, key=lambda partner: partner["distance_angstrom"])
        | _statistics(partners, averaged)
        for partners in by_fragment.values()
    ]
    first = frames[0]
    mean = {key: first[key] for key in ("charge", "fragments", "bonded_to", "atoms")}
    mean["name"] = ligand_name(series.host)
    mean |= _statistics(frames, terms)
    mean["ranking"] = sorted(ranking, key=lambda partner: partner["total_kcal"])
    for partner in ranking:
        partner["near_cut"] = any(each["near_cut"] for each in by_fragment[partner["fragment"]])
    mean["near_cut_pairs"] = sum(partner["near_cut"] for partner in ranking)
    if "binding" in first:
        mean["binding"] = _statistics([frame["binding"] for frame in frames], first["binding"])
    return mean


def _statistics(entries: list[Json], keys: Any) -> Json:
    """Return the means of these keys, and the sample standard deviation of the total."""
    found: Json = {key: float(np.mean([entry[key] for entry in entries])) for key in keys}
    totals = [entry["total_kcal"] for entry in entries]
    found["sd_kcal"] = float(np.std(totals, ddof=1)) if len(totals) > 1 else None
    return found

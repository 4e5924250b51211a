"""FMO as a NICAN solver. Imports wait until they are needed, since start-up counts."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

    from matplotlib.figure import Figure

    from nican.base.views import View
    from nican.solver import Plan, Source
    from nican_clients import Session
    from nican_fmo.model.system import System

guards_its_inputs = True
"""All its files are text, which the ranks read as it was submitted."""


def plan(source: Source, detailed: bool) -> Plan:
    from nican_fmo import loading, planning

    return planning.plan(loading.load(source), detailed)


def keys_to_resume(source: Source, folders: list[Path], is_chosen: bool) -> dict[str, Any]:
    from nican_fmo import loading, resuming

    def load(keys: dict[str, Any]) -> System:
        return loading.load(replace(source, table=source.table | keys))

    return resuming.keys_to_resume(load, folders, is_chosen)


def run(source: Source, session: Session) -> dict[str, Any] | None:
    from nican_fmo import driver, loading
    from nican_fmo.present import output

    outcome = driver.run(loading.load(source), session)
    if outcome is None:
        return None
    if session.out:
        output.write_pairs_csv(outcome.result, session.out / "pairs.csv")
    return output.result_json(outcome.result) | {"counts": outcome.counts}


def show_plan(summary: dict[str, Any]) -> list[View]:
    from nican_fmo import planning
    from nican_fmo.present import views

    return [*views.show_system(summary), *planning.show_tasks(summary["tasks"])]


def show_result(result: dict[str, Any]) -> list[View]:
    from nican_fmo.present import views

    return views.show_result(result)


def figures(result: dict[str, Any]) -> list[Figure]:
    from nican_fmo.present.figures import figures

    return figures(result)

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
    from nican_fmo.present import saving

    system = loading.load(source)
    if series := loading.series_of(system):
        several = driver.run_series(series, session)
        if several is None:
            return None
        return saving.save_series(several.result, session.out) | {"counts": several.counts}
    one = driver.run(system, session)
    if one is None:
        return None
    return saving.save_result(one.result, session.out) | {"counts": one.counts}


def show_plan(summary: dict[str, Any]) -> list[View]:
    from nican_fmo import planning
    from nican_fmo.present import views

    return [*views.show_system(summary), *planning.show_work(summary)]


def show_result(result: dict[str, Any]) -> list[View]:
    from nican_fmo.present import pages

    return pages.show_result(result)


def figures(result: dict[str, Any]) -> list[Figure]:
    from matplotlib.figure import Figure

    return [part for part in report(result) if isinstance(part, Figure)]


def report(result: dict[str, Any]) -> list[View | Figure]:
    from nican_fmo.present import pages

    return pages.report(result)

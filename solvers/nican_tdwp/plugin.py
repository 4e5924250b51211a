"""The solver as the command line sees it. Each function imports only what it needs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nican.base.config import validate
from nican.solver import Plan, Source
from nican_tdwp.model.job import Job
from nican_tdwp.present.show import show_plan, show_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nican_clients import Session
    from nican_tdwp.numerics.study import Study

__all__ = ["figures", "plan", "run", "show_plan", "show_result"]
guards_its_inputs = True


def _study(source: Source) -> Study:
    job = validate(Job, source.table, source.path, "tdwp")
    from nican_tdwp.numerics.study import Study

    study = Study.of(job, source.path.parent)
    study.reactant.potential.confirm_as_submitted()
    return study


def plan(source: Source, detailed: bool) -> Plan:
    study = _study(source)
    from nican_tdwp import planning

    return planning.plan(study, detailed)


def run(source: Source, session: Session) -> dict[str, Any] | None:
    from nican_tdwp.compute import compute

    return compute(_study(source), session)


def figures(result: dict[str, Any]) -> list[Figure]:
    from nican_tdwp.present import plots

    return list(plots.figures(result).values())

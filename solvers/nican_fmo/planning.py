"""The dry run: a job's tasks and their memory, without computing."""

import os
from collections import defaultdict
from typing import Any

from nican.base.units import show_bytes, show_seconds
from nican.base.views import Table, View
from nican.protocol.work import Task
from nican.solver import Plan
from nican_fmo import loading
from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Structure
from nican_fmo.model.job import FmoJob
from nican_fmo.model.series import Series
from nican_fmo.model.system import System
from nican_fmo.present import output
from nican_fmo.present.ligands.series import plan_json
from nican_fmo.present.ligands.table import entries_of
from nican_fmo.present.ligands.views import show_planned
from nican_fmo.resources.costs import DIRECT, IN_CORE, SWEEPS, least_bytes, useful_cores
from nican_fmo.resources.workload import Workload, entry_tasks, largest_entry

_SHOWN = 12
_USUAL_STEPS = 50
_ATOM_BYTES = 100
_PARTNER_BYTES = 3000
"""What each entry of a series holds for each atom, and the result for each ranked fragment."""


def plan(system: System, detailed: bool) -> Plan:
    if series := loading.series_of(system):
        return _plan_series(series, _subject(system.job), detailed)
    structure = Structure(system)
    workload = Workload.of(structure, every_task=detailed)
    summary = output.system_json(system)
    if detailed:
        summary["tasks"] = _describe_all(structure, workload)
    demand = workload.demand()
    if system.job.binding:  # The host alone takes about as long again.
        demand = demand.model_copy(update={"work_s": 2 * demand.work_s})
    if system.job.compute == "optimise":
        demand = demand.model_copy(update={"work_s": _USUAL_STEPS * demand.work_s})
    return Plan(demand, system.fingerprint(), summary)


def _subject(job: FmoJob) -> str:
    """Which series this is. It stays the same when a ligand is added to one of its files."""
    return repr(([os.path.relpath(name) for name in job.ligands], job.models))


def _plan_series(series: Series, subject: str, detailed: bool) -> Plan:
    """The memory is that of the largest entry, whose tasks the summary lists."""
    host = Workload.of(Structure(series.host))
    host_s = 0.0
    if not series.is_frames:
        host_s = host.seconds(SWEEPS) if series.host.job.binding else host.sweeps_s(SWEEPS)
    tasks = entry_tasks(series)
    largest = Structure(largest_entry(series))
    workload = Workload.of(largest, every_task=detailed)
    demand = workload.demand()
    work_s = host_s + sum(task.size for task in tasks.values())
    atoms = len(series.entries) * len(largest.positions)
    partners = len(series.entries) * largest.count
    needs = {
        "work_s": work_s,
        "max_cores": useful_cores(work_s),
        "rank_bytes": demand.rank_bytes + _ATOM_BYTES * atoms + host.costs.monomers_bytes(),
        "shared_bytes": demand.shared_bytes + _PARTNER_BYTES * partners,
        "task_bytes": max(map(least_bytes, tasks.values())),
    }
    summary = plan_json(series)
    if detailed:
        summary["tasks"] = _describe_all(largest, workload)
        summary["host_seconds"] = host_s
        for index, task in tasks.items():
            times = {each.name: task.size * each.slowdown for each in task.implementations}
            memory = {each.name: each.bytes_per_rank(1) for each in task.implementations}
            entries_of(summary)[index] |= {"seconds": times, "memory_bytes": memory}
    return Plan(
        demand.model_copy(update=needs), series.host.fingerprint(), summary, subject=subject
    )


def _describe_all(structure: Structure, workload: Workload) -> list[dict[str, Any]]:
    described = []
    rows = zip(workload.tasks, workload.members, workload.stands_for, strict=True)
    for task, members, stands_for in rows:
        described.append(_describe(structure, task, members))
        if stands_for != 1:
            described[-1]["stands_for"] = stands_for
    return described


def _describe(structure: Structure, task: Task, members: Members) -> dict[str, Any]:
    return {
        "name": task.name,
        "kind": task.kind,
        "fragments": [member + 1 for member in members],
        "functions": int(structure.atom_sizes[structure.atoms_of(members)].sum()),
        "seconds": task.size,
        "memory_bytes": {each.name: each.bytes_per_rank(1) for each in task.implementations},
    }


def show_work(summary: dict[str, Any]) -> list[View]:
    if "host_seconds" not in summary:
        return _show_tasks(summary["tasks"])
    planned = [entry for entry in entries_of(summary) if "seconds" in entry]
    longest = max(planned, key=lambda entry: entry["seconds"][IN_CORE])
    rows = [
        [name, show_bytes(longest["memory_bytes"][name]), show_seconds(seconds)]
        for name, seconds in longest["seconds"].items()
    ]
    views = show_planned(summary)
    if summary["host_seconds"]:
        time = show_seconds(summary["host_seconds"])
        views.append(f"The host comes first, and takes about {time} on one core.")
    title = f"Forecast for the largest entry, {longest['name']}"
    return [*views, Table(title, ["Integrals", "Memory", "One core"], rows)]


def _show_tasks(tasks: list[dict[str, Any]]) -> list[View]:
    by_kind: dict[str, float] = defaultdict(float)
    for task in tasks:
        by_kind[task["kind"]] += task.get("stands_for", 1)
    counts = ", ".join(f"{kind} ({round(count):,})" for kind, count in by_kind.items())
    solved = [task for task in tasks if IN_CORE in task["memory_bytes"]]
    solved.sort(key=lambda task: -task["memory_bytes"][IN_CORE])
    rows = [
        [task["name"], str(task["functions"]), show_seconds(task["seconds"])]
        + [show_bytes(task["memory_bytes"][name]) for name in (IN_CORE, DIRECT)]
        for task in solved[:_SHOWN]
    ]
    title = "Tasks" if len(solved) <= _SHOWN else "The largest tasks (--json lists more)"
    return [
        f"Kinds of task: {counts}. Each monomer task runs once in every sweep.",
        Table(title, ["Task", "Functions", "One core", "In-core", "Direct"], rows),
    ]

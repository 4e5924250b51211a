"""`[commands]` as a NICAN solver."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

from nican.base.units import MIB
from nican.protocol.work import MAX_RANKS, Demand
from nican.solver import Plan, Source
from nican_commands.loading import Batch, load
from nican_commands.views import show_plan, show_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nican_clients import Session

__all__ = ["figures", "plan", "run", "show_plan", "show_result"]

guards_its_inputs = True

_RANK_BYTES = 48 * MIB
_BYTES_PER_TASK = 4000
"""Every rank holds the list, the tasks and their records."""
_SHOWN_COMMANDS = 3


def plan(source: Source, detailed: bool) -> Plan:
    batch = load(source)
    cores = batch.job.cores
    count = len(batch.inputs)
    task_bytes = max(map(batch.memory_bytes, batch.inputs))
    demand = Demand(
        max_cores=min(count * cores, MAX_RANKS),
        rank_cores=cores,
        rank_bytes=_RANK_BYTES + count * _BYTES_PER_TASK,
        task_bytes=task_bytes,
        shrink="If a command needs less, lower memory_mib.",
    )
    summary = {"tasks": count, "cores": cores, "task_memory_bytes": task_bytes}
    return Plan(demand, batch.fingerprint, summary | {"first": _first_commands(batch)})


def _first_commands(batch: Batch) -> list[dict[str, str]]:
    shown = []
    for item in batch.inputs[:_SHOWN_COMMANDS]:
        command = batch.command(item, batch.job.cores)
        line = shlex.join(command.arguments)
        for sign, path in (("<", command.stdin), (">", command.stdout)):
            if path:
                line += f" {sign} {shlex.quote(str(path))}"
        shown.append({"name": item.name, "folder": str(command.folder), "command": line})
    return shown


def run(source: Source, session: Session) -> dict[str, Any] | None:
    from nican_commands import driver  # It starts MPI, which a plan must not.

    return driver.run(session.on_first(lambda: load(source)), session)


def figures(result: dict[str, Any]) -> list[Figure]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    for label, failed in (("succeeded", False), ("failed", True)):
        tasks = [task for task in result["tasks"] if bool(task["failure"]) == failed]
        if tasks:
            seconds = [task["seconds"] for task in tasks]
            peaks_mib = [task["peak_bytes"] / MIB for task in tasks]
            axes.plot(seconds, peaks_mib, ".", label=label, rasterized=len(tasks) > 1000)
    axes.set(xlabel="time of a command (s)", ylabel="peak memory (MiB)")
    axes.legend()
    return [figure]

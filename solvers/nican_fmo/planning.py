"""The dry run: a job's tasks and their memory, without computing."""

from collections import Counter
from typing import Any

from nican.base.units import show_bytes, show_seconds
from nican.base.views import Table, View
from nican.protocol.work import Task
from nican.solver import Plan
from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Structure
from nican_fmo.model.system import System
from nican_fmo.present import output
from nican_fmo.resources.costs import DIRECT, IN_CORE, Costs, screened_rows

_SHOWN = 12
_SAMPLED = 200


def plan(system: System, detailed: bool) -> Plan:
    structure = Structure(system)
    costs = Costs(structure)
    sizes = [monomer.shells.size for monomer in structure.monomers]
    tasks: list[tuple[Task, Members]] = [(costs.sweep_task(k), (k,)) for k in range(len(sizes))]
    stands_for = [1.0] * len(tasks)
    for listed in structure.neighbours.phases().values():
        # To start a run, the largest n-mers and an even sample of the rest say enough.
        ordered = sorted(listed, key=lambda members: -sum(sizes[m] for m in members))
        largest, rest = (listed, []) if detailed else (ordered[:_SAMPLED], ordered[_SAMPLED:])
        sample = rest[:: len(rest) // _SAMPLED + 1]
        tasks += [(costs.task(members), members) for members in largest + sample]
        stands_for += [1.0] * len(largest) + [len(rest) / len(sample) for _ in sample]
    tasks += [(costs.far_task(index), (index,)) for index in structure.neighbours.far_rows()]
    tasks += [(costs.screening_task(index), (index,)) for index in screened_rows(system)]
    stands_for += [1.0] * (len(tasks) - len(stands_for))
    summary = output.system_json(system)
    if detailed:
        summary["tasks"] = [_describe(structure, *each) for each in tasks]
    demand = costs.demand([task for task, _ in tasks], stands_for)
    return Plan(demand, system.fingerprint(), summary)


def _describe(structure: Structure, task: Task, members: Members) -> dict[str, Any]:
    return {
        "name": task.name,
        "kind": task.kind,
        "fragments": [member + 1 for member in members],
        "functions": int(structure.atom_sizes[structure.atoms_of(members)].sum()),
        "seconds": task.size,
        "memory_bytes": {each.name: each.bytes_per_rank(1) for each in task.implementations},
    }


def show_tasks(tasks: list[dict[str, Any]]) -> list[View]:
    counts = ", ".join(f"{n:,} {kind}" for kind, n in Counter(t["kind"] for t in tasks).items())
    solved = [task for task in tasks if IN_CORE in task["memory_bytes"]]
    solved.sort(key=lambda task: -task["memory_bytes"][IN_CORE])
    rows = [
        [task["name"], str(task["functions"]), show_seconds(task["seconds"])]
        + [show_bytes(task["memory_bytes"][name]) for name in (IN_CORE, DIRECT)]
        for task in solved[:_SHOWN]
    ]
    title = "Tasks" if len(solved) <= _SHOWN else "The largest tasks (--json lists all)"
    return [
        f"Tasks: {counts}. Each monomer task runs once in every sweep.",
        Table(title, ["Task", "Functions", "One core", "In-core", "Direct"], rows),
    ]

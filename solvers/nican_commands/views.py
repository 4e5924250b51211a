"""A job's plan and result, for the terminal and the report."""

from typing import Any

from nican.base.units import count_of, show_bytes, show_seconds
from nican.base.views import Table, View

_SHOWN_FAILURES = 20


def show_plan(summary: dict[str, Any]) -> list[View]:
    memory = "its memory is learnt as they run"
    if summary["task_memory_bytes"]:
        memory = f"up to {show_bytes(summary['task_memory_bytes'])}"
    count = count_of(summary["tasks"], "command")
    heading = f"{count}. Each gets {count_of(summary['cores'], 'core')}, and {memory}."
    rows = [[first["folder"], first["command"]] for first in summary["first"]]
    return [heading, Table("The first commands", ["in folder", "command"], rows)]


def show_result(result: dict[str, Any]) -> list[View]:
    counts = result["counts"]
    tasks = result["tasks"]
    earlier = f", {counts['done_before']:,} in earlier runs" if counts["done_before"] else ""
    lines = [f"{counts['done']:,} of {count_of(counts['total'], 'command')} succeeded{earlier}."]
    slowest = max(tasks, key=lambda task: task["seconds"])
    lines.append(
        f"They took {show_seconds(sum(task['seconds'] for task in tasks))} in all. The slowest "
        f"was {slowest['name'][:80]}, with {show_seconds(slowest['seconds'])}."
    )
    largest = max(tasks, key=lambda task: task["peak_bytes"])
    if largest["peak_bytes"]:
        peak = show_bytes(largest["peak_bytes"])
        lines.append(f"The largest was {largest['name'][:80]}, with {peak}.")
    failed = [task for task in tasks if task["failure"]]
    if failed:
        lines.append("\nFailed:")
    for task in failed[:_SHOWN_FAILURES]:
        said = f": {task['last_words']}" if task.get("last_words") else ""
        lines.append(f"  {task['name'][:200]} {task['failure']}{said}\n    see {task['log']}")
    if len(failed) > _SHOWN_FAILURES:
        lines.append(f"  and {len(failed) - _SHOWN_FAILURES:,} more")
    lines.append("\nEach command's exit code, time, memory and log are listed in tasks.csv.")
    return ["\n".join(lines)]

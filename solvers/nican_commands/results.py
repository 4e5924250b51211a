"""A finished job as `result.json` and `tasks.csv` have it."""

import csv
from pathlib import Path
from typing import Any

from nican.base.files import replacing
from nican.base.units import count_of
from nican.base.views import csv_text
from nican_commands import records
from nican_commands.loading import Batch
from nican_commands.records import Record

_QUOTED_LOGS = 20
_TAIL_BYTES = 2000


def conclude(
    batch: Batch, latest: dict[str, Record], done_before: int, out: Path
) -> dict[str, Any]:
    tasks = [
        {
            "name": item.name,
            **latest[item.key].model_dump(exclude={"format", "key", "inputs"}),
            "log": records.log_name(item),
        }
        for item in batch.inputs
    ]
    _write_csv(tasks, out / "tasks.csv")
    failed = [task for task in tasks if task["failure"]]
    for task in failed[:_QUOTED_LOGS]:
        task["last_words"] = _last_words(out / task["log"])
    counts = {"total": len(tasks), "done": len(tasks) - len(failed), "failed": len(failed)}
    result: dict[str, Any] = {
        "counts": counts | {"done_before": done_before},
        "tasks": tasks,
        "job": batch.job.model_dump(mode="json"),
    }
    if failed:
        result["exit_code"] = 1
        result["error"] = (
            f"{len(failed):,} of {count_of(len(tasks), 'command')} failed. Run the job again to "
            "try those once more."
        )
    return result


def _write_csv(tasks: list[dict[str, Any]], path: Path) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(tasks[0]))
        writer.writeheader()
        writer.writerows(task | {"name": csv_text(task["name"])} for task in tasks)


def _last_words(log: Path) -> str:
    """The last line that the command itself printed in its latest try."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            tail = file.read().decode(errors="replace")
    except OSError:
        return ""
    printed = tail.rpartition("\n== it ")[0].strip().rpartition("\n")[2].strip()
    return "" if printed.startswith("== try ") else printed[:200]

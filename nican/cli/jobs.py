"""`nican jobs`, `nican logs` and `nican wait`: the jobs of `nican run --detach`."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any

import click

from nican.cli import options
from nican.errors import InputError, NicanError

if TYPE_CHECKING:
    from nican.runs.queue import DetachedJob, Queue

_SHOWN_FINISHED = 20
_LOOK_S = 0.2


class _StillRunning(NicanError):
    exit_code = 124
    """As the `timeout` command has it."""


def _queue() -> Queue:
    from nican.base.home import Home
    from nican.runs.queue import Queue

    return Queue(Home.find().root)


@click.command()
@click.option("--all", "show_all", is_flag=True, help="Not only the last 20 finished jobs.")
@options.as_json
def jobs(show_all: bool, as_json: bool) -> None:
    """List the detached jobs: waiting, running and finished."""
    from nican.base.views import Table
    from nican.cli.render import print_json, print_views

    entries = _queue().entries()
    if as_json:
        return print_json({"jobs": [entry.model_dump(mode="json") for entry in entries]})
    if not entries:
        return click.echo("There are no detached jobs. Start one with `nican run --detach JOB`.")
    finished = [entry.id for entry in entries if entry.ended_at is not None]
    hidden = set() if show_all else set(finished[:-_SHOWN_FINISHED])
    rows = [_row(entry) for entry in entries if entry.id not in hidden]
    table = Table("Detached jobs", ["id", "name", "state", "submitted", "time", ""], rows)
    print_views([table, *([f"`--all` adds {len(hidden):,} older ones."] if hidden else [])])


def _row(entry: DetachedJob) -> list[str]:
    from pathlib import Path

    from nican.base.units import show_seconds

    detail = entry.detail[:200]
    if entry.state == "done":
        inside = entry.folder.is_relative_to(Path.cwd())
        detail = str(entry.folder.relative_to(Path.cwd()) if inside else entry.folder)
    submitted = time.strftime("%b %d %H:%M", time.localtime(entry.submitted_at))
    seconds = max(0, round((entry.ended_at or time.time()) - entry.submitted_at))
    return [entry.id, entry.name, entry.state, submitted, show_seconds(seconds), detail]


@click.command()
@click.argument("job", required=False)
@click.option("--follow", "-f", is_flag=True, help="Go on until the job has ended.")
@click.option("--ranks", "of_ranks", is_flag=True, help="Show what its ranks printed instead.")
@options.as_json
def logs(job: str | None, follow: bool, of_ranks: bool, as_json: bool) -> None:
    """Show what a detached job has printed. By default, the latest job."""
    from nican.cli.render import plain, print_json
    from nican.runs.run_folder import RunFolder

    if follow and as_json:
        raise click.UsageError("--json prints one object. Drop --follow, or --json.")
    queue = _queue()
    entries = [queue.find(job)] if job else queue.entries()
    if not entries:
        raise InputError("There are no detached jobs. Start one with `nican run --detach JOB`.")
    entry = entries[-1]
    path = RunFolder(entry.folder).log if of_ranks else entry.log
    while follow and not path.exists() and not queue.is_over(entry.id):
        time.sleep(_LOOK_S)
    if not path.exists():
        raise InputError(f"There is no {path}. The job has yet to start, or it was deleted.")
    with path.open(encoding="utf-8", errors="replace") as log:
        if as_json:
            return print_json({"id": entry.id, "path": str(path), "text": log.read()})
        while True:
            is_last_look = not follow or queue.is_over(entry.id)
            while text := log.read(2**16):
                click.echo(plain(text), nl=False)
            if is_last_look:
                return
            time.sleep(_LOOK_S)


@click.command()
@click.argument("names", metavar="[JOB]...", nargs=-1)
@click.option(
    "--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Give up after this long."
)
@options.as_json
def wait(names: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait for detached jobs, and show their results as `nican run` would.

    With no JOB, this takes every job that `nican wait` has not yet shown.
    """
    from nican.cli.render import print_json

    queue = _queue()
    entries = [queue.find(name) for name in names]
    if not names:
        entries = [entry for entry in queue.entries() if not queue.was_awaited(entry)]
    if not entries and not as_json:
        return click.echo("There is no job to wait for.")
    start = time.monotonic()
    for entry in entries:
        while not queue.is_over(entry.id):
            if timeout is not None and time.monotonic() - start >= timeout:
                raise _StillRunning(f"Job {entry.id} ({entry.name}) has not ended yet. It goes on.")
            time.sleep(_LOOK_S)
    results = [_conclude(queue.read(entry.id) or entry, as_json) for entry in entries]
    if as_json:
        print_json(results[0] if len(names) == 1 else {"jobs": results})
    for entry in entries:
        queue.mark_awaited(entry)
    sys.exit(max((result.get("exit_code", 0) for result in results), default=0))


def _conclude(entry: DetachedJob, as_json: bool) -> dict[str, Any]:
    """Show a finished job, unless `as_json`. Returns its result, or its error."""
    from nican.cli.render import plain, print_views
    from nican.runs.results import show_result
    from nican.runs.run_folder import RunFolder

    result: dict[str, Any] = {"error": entry.detail, "exit_code": entry.exit_code or 1}
    if entry.has_result:
        try:
            result = RunFolder(entry.folder).result()
        except InputError:
            result = {"error": f"Its result is gone from {entry.folder}.", "exit_code": 1}
    if "solver" in result and not as_json:
        heading = f"\n== {entry.name} ({entry.id}) =="
        print_views([heading, *show_result(result), f"The result is in {entry.folder}."])
    if "error" in result:
        click.echo(plain(f"{entry.name}: {result['error']}"), err=True)
    return result

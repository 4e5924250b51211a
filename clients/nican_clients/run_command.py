"""`nican run`: start the ranks of each job, or join those that the user started."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nican.cli import options

if TYPE_CHECKING:
    from nican.cli.detach import Detached
    from nican.runs.run_folder import RunOutcome
    from nican.runs.submission import Run


@click.command()
@click.argument("jobs", nargs=-1, required=True, type=options.PATH)
@click.option("--out", type=options.PATH, help="The run's folder. Default: one in nican-runs/.")
@click.option("--detach", is_flag=True, help="Go on in the background; see `nican jobs`.")
@options.placement
def run(jobs: tuple[Path, ...], as_json: bool, detach: bool, **asked: Any) -> None:
    """Run jobs, side by side if several. Run again to resume.

    A job is a TOML file, or for FMO an XYZ, PDB, mmCIF, PQR, SDF, MOL2 or GAMESS file.
    """
    from nican.launch.started import started_ranks
    from nican.launch.threads import limit_threads

    limit_threads(1)
    ended: list[tuple[Run, RunOutcome]] | None
    if not started_ranks():
        ended = _launch(jobs, asked, _detach(as_json) if detach else None)
    elif detach:
        raise click.UsageError("--detach starts its own ranks. Drop mpiexec or srun.")
    elif (ended := _join(jobs, asked)) is None:
        return
    _conclude(ended, as_json, several=len(jobs) > 1)


def _detach(as_json: bool) -> Detached:
    from nican.cli.detach import Detached

    return Detached(as_json)


def _launch(
    jobs: tuple[Path, ...], asked: dict[str, Any], detached: Detached | None
) -> list[tuple[Run, RunOutcome]]:
    from contextlib import closing
    from dataclasses import replace

    from nican.base.home import Home
    from nican.cli.progress import Display
    from nican.launch.services import Services
    from nican.launch.site import PYTHON, Site
    from nican.launch.supervisor import Supervisor
    from nican.runs.submission import RunRequest, prepare

    request = RunRequest(jobs, **asked)
    site = Site.find(request.hostfile)
    with closing(Services(Home.find(), site)) as services:
        services.start()
        runs = prepare(request)
        services.wait_for_monitors()
        runs = [replace(run, spec=services.confine(run.spec)) for run in runs]
        with detached.of(runs) if detached else Display() as display:
            program = [*PYTHON, "-m", "nican_clients.rank"]
            outcomes = Supervisor(runs, program, services, display).run()
    return list(zip(runs, outcomes, strict=True))


def _join(jobs: tuple[Path, ...], asked: dict[str, Any]) -> list[tuple[Run, RunOutcome]] | None:
    from nican.cli.progress import Display
    from nican.cli.render import print_error
    from nican.runs.submission import RunRequest
    from nican_clients.starting.solving import run_joined

    return run_joined(RunRequest(jobs, **asked), Display(), print_error)


def _conclude(ended: list[tuple[Run, RunOutcome]], as_json: bool, several: bool) -> None:
    from nican.cli.render import plain, print_json, print_views
    from nican.runs.results import show_result

    results = []
    for run, outcome in ended:
        if outcome.kind == "done":
            results.append(run.folder.result())
            if not as_json:
                heading = [f"\n== {run.spec.name} =="] if several else []
                saved = f"The result is in {run.folder.path}."
                print_views([*heading, *show_result(results[-1]), saved])
        else:
            results.append({"error": outcome.text, "exit_code": outcome.exit_code})
    failed = [(run, outcome) for run, outcome in ended if outcome.kind != "done"]
    for (run, outcome), result in zip(ended, results, strict=True):
        if outcome.kind == "done" and result.get("exit_code"):  # A part of the job failed.
            part = {"text": result.get("error", ""), "exit_code": result["exit_code"]}
            failed.append((run, outcome.model_copy(update={"kind": "error", **part})))
    for text in dict.fromkeys(
        f"{run.spec.name}: {outcome.text}" if several and outcome.kind == "error" else outcome.text
        for run, outcome in failed
    ):
        click.echo(plain(text), err=True)
    if as_json:
        print_json({"jobs": results} if several else results[0])
    if failed:
        sys.exit(max(outcome.exit_code for _, outcome in failed))

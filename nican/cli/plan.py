"""`nican plan`."""

from pathlib import Path
from typing import Any

import click

from nican.cli import options


@click.command()
@click.argument("job", type=options.PATH)
@options.placement
def plan(job: Path, as_json: bool, **asked: Any) -> None:
    """Show a job's tasks, memory and placement, without computing."""
    from contextlib import closing

    from nican.base.home import Home
    from nican.base.units import show_bytes, show_seconds
    from nican.cli.render import print_json, print_views
    from nican.launch.services import Services
    from nican.launch.site import Site
    from nican.protocol.replies import Jobs
    from nican.protocol.requests import Preview
    from nican.runs.submission import RunRequest, prepare

    request = RunRequest([job], **asked)
    with closing(Services(Home.find(), Site.find(request.hostfile))) as services:
        services.start()
        [run] = prepare(request, detailed=True)
        services.wait_for_monitors()
        spec = services.confine(run.spec)
        [status] = services.channel.request(Preview(spec=spec), Jobs).jobs
    demand, fits = run.plan.demand, status.state == "running"
    memory = demand.least_bytes(max(1, status.ranks), run.plan.frees_task_bytes_first)
    expected_s = demand.work_s / status.cores if fits and demand.work_s else None
    if as_json:
        placement = status.model_dump(include={"policy", "ranks", "cores", "slots", "reason"})
        sizes = {"memory_bytes": memory, "expected_s": expected_s}
        return print_json({**sizes, **run.plan.summary, "placement": {"fits": fits, **placement}})
    on_ranks = f" on {status.ranks} ranks" if status.ranks > 1 else ""
    lines = [f"\nMemory: at least {show_bytes(memory)}{on_ranks}."]
    lines.append(f"Placement: {status.reason}." if fits else f"It cannot run here. {status.reason}")
    lines += [f"Expected time: about {show_seconds(expected_s)}."] if expected_s else []
    print_views([*run.job.solver.show_plan(run.plan.summary), "\n".join(lines)])

"""`nican simulate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nican.cli import options

if TYPE_CHECKING:
    from nican.base.views import View
    from nican.report.timeline import Bar
    from nican.simulation.scenario import Scenario
    from nican.simulation.simulator import Simulated


@click.command()
@click.argument("scenario_path", metavar="SCENARIO", type=options.PATH)
@options.policy
@click.option("--cluster", type=options.PATH, help="Take the groups from this scenario file.")
@click.option("--plot", type=options.PATH, help="Save the timelines as PNG, SVG or PDF.")
@options.as_json
def simulate(
    scenario_path: Path, policy: str | None, cluster: Path | None, plot: Path | None, as_json: bool
) -> None:
    """Compare policies on a scenario file, or on a finished run's folder."""
    from nican.cli.render import print_json, print_views
    from nican.protocol.policy_file import load_policy, policy_names
    from nican.simulation import simulator
    from nican.simulation.bound import lower_bound_s
    from nican.simulation.scenario import load_scenario

    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("end the name with .png, .svg or .pdf.", param_hint="--plot")
    names = [policy] if policy else sorted(policy_names(), key=lambda name: name != "adaptive")
    policies = [load_policy(name) for name in names]
    scenario = load_scenario(scenario_path, cluster)
    outcomes = {each.policy: simulator.simulate(scenario, each) for each in policies}
    bound_s = lower_bound_s(scenario)
    if plot:
        from nican.report.timeline import as_figure

        charts = {f"{name} (simulated)": _bars(outcome) for name, outcome in outcomes.items()}
        as_figure(charts, _rank_names(scenario)).savefig(plot, dpi=150)
    if as_json:
        each = {name: _as_json(name, outcome) for name, outcome in outcomes.items()}
        about = {"lower_bound_s": bound_s, "measured_s": scenario.measured_s}
        print_json(next(iter(each.values())) | about | ({} if policy else {"policies": each}))
    else:
        print_views(_views(scenario, outcomes, bound_s))


def _as_json(name: str, outcome: Simulated) -> dict[str, Any]:
    return {
        "policy": name,
        "makespan_s": outcome.makespan_s,
        "aborted": bool(outcome.aborted),
        "reason": outcome.aborted,
        "assignments": [placed._asdict() for placed in outcome.assignments],
        "abandoned": [placed._asdict() for placed in outcome.abandoned],
    }


def _views(scenario: Scenario, outcomes: dict[str, Simulated], bound_s: float) -> list[View]:
    from nican.base.views import Table
    from nican.report.timeline import as_text

    ranks = _rank_names(scenario)
    rows = []
    for name, outcome in outcomes.items():
        span_s = outcome.makespan_s
        busy_s = sum((p.end_s - p.start_s) * p.cores for p in outcome.assignments)
        figures = [f"{span_s:.6g}", f"{span_s / (bound_s or 1):.2f}"]
        figures.append(f"{busy_s / len(ranks) / (span_s or 1):.0%}")
        figures.append(str(len(outcome.abandoned)))
        rows.append([name, *(["-"] * 4 if outcome.aborted else figures), outcome.aborted])
    columns = ["policy", "time (s)", "over bound", "cores busy", "given up", "aborted"]
    views: list[View] = [Table(f"Simulated; no schedule beats {bound_s:.6g} s", columns, rows)]
    if scenario.measured_s:
        views.append(f"The real run took {scenario.measured_s:.4g} s.")
    longest_s = max(outcome.makespan_s for outcome in outcomes.values())
    for name, outcome in outcomes.items():
        leaders = {ranks.index(group) for group in set(ranks)}
        leaders.update(placed.ranks[0] for placed in outcome.assignments)
        lines = as_text(_bars(outcome), {r: ranks[r] for r in sorted(leaders)}, longest_s)
        views.append(f"\n{name}, 0 to {longest_s:.4g} s\n{lines}")
    return views


def _bars(outcome: Simulated) -> list[Bar]:
    from nican.report.timeline import Bar

    bars = [Bar(p.task, p.ranks, p.start_s, p.end_s, "given up") for p in outcome.abandoned]
    bars += [
        Bar(p.task, p.ranks, p.start_s, p.end_s, p.implementation) for p in outcome.assignments
    ]
    return bars


def _rank_names(scenario: Scenario) -> list[str]:
    return [group.name for group in scenario.cluster.group for _ in range(group.cores)]

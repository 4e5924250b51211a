"""A stored result as views, for the terminal and the report."""

from typing import Any

from nican.base.units import show_seconds
from nican.base.views import View
from nican.runs.job_file import load_solver

_SHOWN_ADAPTATIONS = 3


def show_result(result: dict[str, Any]) -> list[View]:
    placement = result["placement"]
    adaptations = [event["reason"] for event in placement["adaptations"]]
    lines = [
        f"\nPlaced by {placement['policy']}: {placement['reason']}.",
        *(f"  {reason}" for reason in adaptations[-_SHOWN_ADAPTATIONS:]),
        f"Computed in {show_seconds(result['timing']['wall_s'])}.",
    ]
    return [*load_solver(result["solver"]).show_result(result), "\n".join(lines)]

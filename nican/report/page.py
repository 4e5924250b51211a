"""Fill the page's template from a run's folder."""

import base64
import io
from pathlib import Path
from typing import Any

import tomlkit
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from nican.base.units import show_seconds
from nican.base.views import Table, is_number
from nican.report.history import RunHistory
from nican.runs import trace
from nican.runs.job_file import load_solver
from nican.runs.run_folder import RunFolder


def render(folder: RunFolder) -> tuple[str, dict[str, Figure]]:
    """The page, and its plots by name."""
    result = folder.result()
    solver = load_solver(result["solver"])
    history = RunHistory.of(trace.read(folder.trace))
    if hasattr(solver, "report"):
        parts = solver.report(result)
    else:
        parts = [*solver.show_result(result), *solver.figures(result)]
    figures = [part for part in parts if isinstance(part, Figure)]
    timeline = history.timeline()
    memory = history.memory()
    # With autoescape, every name that a user chose stays text.
    pages = Environment(
        loader=PackageLoader("nican.report", "."), autoescape=True, undefined=StrictUndefined
    )
    pages.tests["table"] = lambda view: isinstance(view, Table)
    pages.tests["figure"] = lambda part: isinstance(part, Figure)
    pages.tests["numeric"] = is_number
    pages.filters |= {"image": _image, "seconds": show_seconds}
    page = pages.get_template("page.html").render(
        name=Path(result["input"]).name,
        result=result,
        parts=parts,
        history=history,
        timeline=timeline,
        memory=memory,
        job=tomlkit.dumps({result["solver"]: _without_none(result.get("job", {}))}),
    )
    plots = {str(number): figure for number, figure in enumerate(figures, 1)}
    others = {"timeline": timeline, "memory": memory}
    return page, plots | {name: figure for name, figure in others.items() if figure}


def _image(figure: Figure) -> str:
    """As an image, an SVG can neither run scripts nor fetch anything."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return [_without_none(item) for item in value] if isinstance(value, list) else value

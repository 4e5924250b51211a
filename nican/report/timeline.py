"""Draw which ranks ran which task when, in text or as a figure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from string import ascii_lowercase, ascii_uppercase
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = 64
_ROWS = 16
_MARKS = ascii_uppercase + ascii_lowercase
_DRAWN_AS_PIXELS = 3000
"""More bars than this would make an SVG too large."""


class Bar(NamedTuple):
    name: str
    ranks: Sequence[int]
    start_s: float
    end_s: float
    kind: str


def as_text(bars: Sequence[Bar], rows: Mapping[int, str], span_s: float) -> str:
    """One line for each rank in `rows`. Each task has a letter, and idle time a dot."""
    shown = list(rows)[:: -(-len(rows) // _ROWS)]
    lines = {rank: ["."] * _COLUMNS for rank in shown}
    scale = _COLUMNS / (span_s or 1)
    for number, bar in enumerate(bars):
        first = round(bar.start_s * scale)
        last = min(_COLUMNS, round(bar.end_s * scale))
        for rank in lines.keys() & set(bar.ranks):
            lines[rank][first:last] = _MARKS[number % len(_MARKS)] * (last - first)
    return "\n".join(f"{rows[rank][:13]:>13} |{''.join(lines[rank])}|" for rank in shown)


def as_figure(charts: Mapping[str, Sequence[Bar]], rank_names: Sequence[str]) -> Figure:
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    height = min(4.0, 1.2 + 0.16 * len(rank_names))
    figure = Figure(figsize=(9, 0.5 + height * len(charts)), layout="constrained")
    axes = figure.subplots(len(charts), sharex=True, squeeze=False)[:, 0]
    kinds = dict.fromkeys(bar.kind for bars in charts.values() for bar in bars)
    colours = {kind: f"C{number % 10}" for number, kind in enumerate(kinds)}
    firsts = [next(same)[0] for _, same in groupby(enumerate(rank_names), key=lambda r: r[1])]
    firsts = firsts[:: -(-len(firsts) // _ROWS)]
    for axis, (title, bars) in zip(axes, charts.items(), strict=True):
        boxes = [(bar, *block) for bar in bars for block in _blocks(bar.ranks)]
        corners = [
            [(b.start_s, low), (b.end_s, low), (b.end_s, high), (b.start_s, high)]
            for b, low, high in boxes
        ]
        many = len(boxes) > _DRAWN_AS_PIXELS
        faces = [colours[bar.kind] for bar, _, _ in boxes]
        axis.add_collection(
            PolyCollection(
                corners,
                facecolors=faces,
                edgecolors="w",
                linewidths=0.4 * (not many),
                rasterized=many,
            )
        )
        axis.autoscale(axis="x")
        axis.set(xlim=(0, None), ylim=(len(rank_names) - 0.5, -0.5), ylabel="ranks")
        axis.set_yticks(firsts, [rank_names[rank] for rank in firsts], parse_math=False)
        axis.set_title(title, loc="left", parse_math=False)
    axes[-1].set_xlabel("time (s)")
    if 1 < len(colours) <= 10:
        patches = [Patch(color=colour) for colour in colours.values()]
        legend = figure.legend(patches, colours, loc="outside lower center", ncols=5, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _blocks(ranks: Sequence[int]) -> list[tuple[float, float]]:
    """The extents of the runs of neighbouring ranks."""
    runs = [list(run) for _, run in groupby(enumerate(sorted(ranks)), key=lambda r: r[1] - r[0])]
    return [(run[0][1] - 0.45, run[-1][1] + 0.45) for run in runs]

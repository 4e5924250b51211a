"""How a run went, from its trace. Its starts are laid end to end on one clock."""

from dataclasses import dataclass, field
from typing import Self

from matplotlib.figure import Figure

from nican.base.units import GIB
from nican.report.timeline import Bar, as_figure
from nican.runs import trace


@dataclass
class RunHistory:
    rank_names: list[str] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    adaptations: list[tuple[float, str]] = field(default_factory=list)
    free_gib: dict[str, list[tuple[float, float]]] = field(default_factory=dict)

    @classmethod
    def of(cls, starts: list[list[trace.Event]]) -> Self:
        history = cls()
        offset_s = 0.0
        for events in starts:
            offset_s += max(history._take(event, offset_s) for event in events)
        return history

    def _take(self, event: trace.Event, offset_s: float) -> float:
        """Returns how long after its start the event ends."""
        if isinstance(event, trace.Started):
            self.rank_names += [slot.node for slot in event.slots[len(self.rank_names) :]]
            self.adaptations.append((offset_s, event.reason))
            return 0.0
        if isinstance(event, trace.PhaseRan):
            start_s = offset_s + event.start_s
            self.bars += [
                Bar(
                    s.task.name,
                    s.ranks,
                    start_s + s.start_s,
                    start_s + s.end_s,
                    "given up" if s.gave_up else s.task.kind,
                )
                for s in event.spans
            ]
            return event.end_s
        if isinstance(event, trace.Adapted):
            self.adaptations.append((offset_s + event.at_s, event.reason))
            return event.at_s
        for node, points in event.free_bytes.items():
            own = [(offset_s + max(0.0, at_s), free / GIB) for at_s, free in points]
            self.free_gib.setdefault(node, []).extend(own)
        return event.at_s

    def timeline(self) -> Figure | None:
        return as_figure({"": self.bars}, self.rank_names) if self.bars else None

    def memory(self) -> Figure | None:
        if not self.free_gib:
            return None
        figure = Figure(figsize=(9, 2.8), layout="constrained")
        axis = figure.subplots()
        lines = [
            axis.plot(*zip(*points, strict=True), ".-")[0] for points in self.free_gib.values()
        ]
        axis.set(xlabel="time (s)", ylabel="free memory (GiB)", xlim=(0, None))
        axis.set_ylim(0, 1.08 * axis.get_ylim()[1])
        legend = figure.legend(lines[:10], list(self.free_gib)[:10], loc="outside right upper")
        for text in legend.get_texts():
            text.set_parse_math(False)
        return figure

"""Find what installed packages offer through the `nican.*` entry points."""

from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points


@cache
def _installed() -> EntryPoints:
    return entry_points()  # type: ignore[return-value, unused-ignore]


def offered(group: str) -> dict[str, EntryPoint]:
    return {point.name: point for point in _installed().select(group=f"nican.{group}")}

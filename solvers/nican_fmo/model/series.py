"""A series of related systems: one host with each of several ligands, or several frames of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nican.errors import InputError
from nican_fmo.model.limits import MAX_SERIES
from nican_fmo.model.results import Binding, Pairs
from nican_fmo.model.system import System


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    system: System | None
    """The whole complex, or None if this entry cannot be used."""
    error: str | None = None


@dataclass(frozen=True, eq=False)
class Series:
    host: System
    """The system without a ligand, or the first frame."""
    entries: tuple[Entry, ...]
    is_frames: bool = False


@dataclass(frozen=True, eq=False)
class EntryResult:
    """Energies are in hartree."""

    name: str
    system: System | None
    pairs: Pairs | None = None
    """Those between the ligand and the rest, or None if the entry was skipped."""
    energy: float | None = None
    """The complex's total, with `pairs = "all"`."""
    binding: Binding | None = None
    solved_monomers: int = 0
    """How many SCFs of a fragment its sweeps took."""
    error: str | None = None


@dataclass(frozen=True, eq=False)
class SeriesResult:
    series: Series
    entries: tuple[EntryResult, ...]
    """In the order of the input."""


def usable_entries(makers: Sequence[tuple[str, Callable[[], System]]]) -> tuple[Entry, ...]:
    """Make each named entry. A faulty one keeps its error, and at least one must be sound."""
    if len(makers) > MAX_SERIES:
        raise InputError(
            f"This series has {len(makers):,} entries, over the limit of {MAX_SERIES:,}. Split it."
        )
    entries = []
    for name, make in makers:
        try:
            entries.append(Entry(name, make()))
        except InputError as error:
            entries.append(Entry(name, None, str(error)))
    if not any(entry.system for entry in entries):
        reason = f"The first fault: {entries[0].error}" if entries else "It is empty."
        raise InputError(f"Nothing in this series can be computed. {reason}")
    return tuple(entries)

"""A propagation's stored state. docs/tdwp-engine.md describes the format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mpi4py import MPI

from nican.errors import InputError
from nican_tdwp.engine import tilefile
from nican_tdwp.engine.outcome import History
from nican_tdwp.engine.tilefile import Divided

FORMAT, VERSION = "nican-tdwp-checkpoint", 1


@dataclass(frozen=True)
class Progress:
    """How far a propagation has come."""

    steps: int
    seconds: float
    """The time that those steps took."""
    history: History


class Checkpoint:
    """All methods are collective."""

    def __init__(self, comm: MPI.Comm, path: Path, key: str) -> None:
        self.comm, self.path, self.key = comm, path, key

    def save(self, progress: Progress, arrays: Mapping[str, Divided]) -> str | None:
        """On failure the last checkpoint stays, and the reason is returned."""
        attributes: dict[str, str | int | float] = {"format": FORMAT, "version": VERSION}
        attributes |= {"key": self.key, "steps": progress.steps, "seconds": progress.seconds}
        history = {f"history/{name}": values for name, values in vars(progress.history).items()}
        return tilefile.write(self.comm, self.path, arrays, history, attributes)

    def progress(self) -> Progress | None:
        """What is stored, if anything. A file that this job cannot go on from is refused."""
        found = tilefile.read_small(self.comm, self.path, "history")
        if isinstance(found, FileNotFoundError):
            return None
        if isinstance(found, OSError) or found.get("format") != FORMAT:
            raise self._refusal("is damaged, or is no checkpoint")
        if found["version"] > VERSION:
            raise self._refusal(f"has version {found['version']}, which needs a newer NICAN")
        if found["key"] != self.key:
            raise self._refusal("belongs to another job")
        return Progress(int(found["steps"]), float(found["seconds"]), History(**found["history"]))

    def load(self, arrays: Mapping[str, Divided]) -> None:
        if not tilefile.read(self.comm, self.path, arrays):
            raise self._refusal("lacks this job's arrays")

    def _refusal(self, fault: str) -> InputError:
        return InputError(
            f"The checkpoint {self.path} {fault}. Choose another --out, or delete it to start over."
        )

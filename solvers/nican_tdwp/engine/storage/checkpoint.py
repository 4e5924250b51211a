"""A propagation's stored state. docs/tdwp-engine.md describes the format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mpi4py import MPI

from nican.errors import InputError
from nican_tdwp.engine.exchange_kinds import ROUNDED_BITS
from nican_tdwp.engine.history import PacketHistory, steps_key
from nican_tdwp.engine.problem import Problem
from nican_tdwp.engine.storage import parts, tilefile
from nican_tdwp.engine.storage.fingerprint import Fingerprint, fingerprint, first_difference
from nican_tdwp.engine.storage.tilefile import Divided

FORMAT = "nican-tdwp-checkpoint"
VERSION = 4
"""Version 3 rounds only to 16 bits. Version 2 has no rounding or parts, and 1 no checksums."""
_DAMAGED = "is damaged, or is no checkpoint"


@dataclass(frozen=True)
class Reached:
    """How far a propagation has come."""

    steps: int
    seconds: float
    """The time that those steps took."""
    history: PacketHistory
    stride: int
    """Every how many steps the flux is sampled. A run keeps the one that it began with."""
    at_end_time: bool = False
    """Whether the last entry of the history closes the flux sums at this very step."""
    rounded_steps: dict[int, int] = field(default_factory=dict)
    """As in `Propagated`."""
    fewest_bits: int = 32
    """A run that was started over with more bits must not go back to fewer when it resumes."""


class Checkpoint:
    """All methods are collective."""

    def __init__(self, comm: MPI.Comm, path: Path, problem: Problem) -> None:
        self.comm = comm
        self.path = path
        self.problem = problem

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return fingerprint(self.problem)

    def save(self, progress: Reached, arrays: Mapping[str, Divided]) -> str | None:
        """On failure the last checkpoint stays, and the reason is returned."""
        attributes: tilefile.Attributes = {
            "format": FORMAT,
            "version": VERSION,
            "steps": progress.steps,
            "seconds": progress.seconds,
            "flux_sampled_every_steps": progress.stride,
            "at_end_time": int(progress.at_end_time),
            "fewest_bits": progress.fewest_bits,
            **{steps_key(bits): progress.rounded_steps.get(bits, 0) for bits in ROUNDED_BITS},
        }
        groups = {"history": vars(progress.history), "problem": self._fingerprint}
        return parts.write(self.comm, self.path, arrays, groups, attributes)

    def progress(self) -> Reached | None:
        """What is stored, if anything. A file that this job cannot go on from is refused."""
        try:
            stored = tilefile.read_small(self.comm, self.path)
        except FileNotFoundError:
            return None
        except PermissionError:
            raise self._refusal("may not be read by this user") from None
        except OSError:
            raise self._refusal(_DAMAGED) from None
        attributes = stored.attributes
        groups = stored.groups
        try:
            if attributes["version"] > VERSION:
                raise self._refusal(f"has version {attributes['version']}: it needs a newer NICAN")
            if stored.damaged:
                raise self._damage(stored.damaged[0])
            if stored.damaged is None and attributes["version"] > 1:
                raise self._damage("checksums")
            differing = first_difference(groups["problem"], self._fingerprint)
            progress = Reached(
                steps=int(attributes["steps"]),
                seconds=float(attributes["seconds"]),
                history=PacketHistory(**groups["history"]),
                stride=int(attributes["flux_sampled_every_steps"]),
                at_end_time=bool(attributes["at_end_time"]),
                rounded_steps=_rounded_steps(attributes),
                fewest_bits=_fewest_bits(attributes),
            )
        except (KeyError, TypeError, ValueError):
            raise self._refusal(_DAMAGED) from None
        if self.comm.bcast(differing):
            raise self._refusal(f"belongs to another job: they differ in the {differing}")
        if progress.steps > self.problem.steps:
            step = self.problem.step
            raise InputError(
                f"{self.path} has already reached {progress.steps * step:g} a.u., past this job's "
                f"{self.problem.steps * step:g}. Give a later time, or choose another --out."
            )
        return progress

    def load(self, arrays: Mapping[str, Divided]) -> None:
        if damaged := parts.read(self.comm, self.path, arrays):
            raise self._damage(damaged)

    def _damage(self, part: str) -> InputError:
        return InputError(
            f"The checkpoint {self.path} is damaged: its part '{part}' is not as it was written. "
            f"Put back a good copy, with any files {self.path.name}.part-*, or delete it to "
            "start this propagation over."
        )

    def _refusal(self, fault: str) -> InputError:
        return InputError(
            f"The checkpoint {self.path} {fault}. Choose another --out, or delete it to start over."
        )


def _rounded_steps(attributes: tilefile.Attributes) -> dict[int, int]:
    counts = {bits: int(attributes.get(steps_key(bits), 0)) for bits in ROUNDED_BITS}
    return {bits: steps for bits, steps in counts.items() if steps}


def _fewest_bits(attributes: tilefile.Attributes) -> int:
    before_version_4 = 16 if attributes.get("may_use_16_bits", True) else 32
    return int(attributes.get("fewest_bits", before_version_4))

"""What a solver offers the command line. It registers a module as an entry point."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from nican.base.views import View
from nican.protocol.work import Demand

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Source:
    """A job as the user gave it."""

    path: Path
    """A job file (.toml), or a file that the solver reads directly, such as a geometry."""
    table: dict[str, Any]
    """The job file's top table with `--set` applied; for a direct input, `--set` alone."""


@dataclass(frozen=True)
class Plan:
    """A checked job's dry run."""

    demand: Demand
    fingerprint: str
    """A hash of all that the stored state depends on. A run folder holds one fingerprint."""
    summary: dict[str, Any]
    """What `nican plan --json` prints."""
    demand_in: Callable[[Path], Demand] | None = None
    """The demand when resuming in a folder, for a solver whose folders keep their own sizes."""
    subject: str = ""
    """Names what the results are of, where jobs with one fingerprint can have different results.

    Each subject gets its own default folder, so that one job's tables never replace another's.
    """
    frees_task_bytes_first: bool = False
    """Whether the demand's `task_bytes` are given back before its `shared_bytes` are taken."""


class Solver(Protocol):
    """Before each start, rank 0 calls `plan` again to see that the fingerprint still holds.

    A solver saves that time with `guards_its_inputs = True`, if it reads the user's files only
    through `nican.base.files.read_text`, or checks the others with `nican.base.submitted`.
    """

    def plan(self, source: Source, detailed: bool) -> Plan:
        """Check the job and size it, quickly. Only `nican plan` asks for a detailed summary."""

    def run(self, source: Source, session: Any) -> dict[str, Any] | None:
        """Compute, on every rank of a `nican_clients.Session`. Rank 0 returns the result.

        If a part of the job failed, the result has an `exit_code`, and a sentence under `error`.
        """

    # A solver whose defaults have changed may add `keys_to_resume(source, folders, is_chosen)`.
    # It returns the keys that make the job the one that an earlier release began in such a folder.

    def show_plan(self, summary: dict[str, Any]) -> list[View]: ...

    def show_result(self, result: dict[str, Any]) -> list[View]: ...

    def figures(self, result: dict[str, Any]) -> list[Figure]:
        """The result's plots, which `nican report` shows after its views.

        For another order, a solver may also have `report(result)`, which returns both in one list.
        """

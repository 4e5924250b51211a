"""A run's folder: which job it holds, what its ranks are told, and what they leave behind."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from nican.base.files import read_text, write_text
from nican.base.units import GIB
from nican.errors import InputError
from nican.protocol.replies import JobStatus
from nican.protocol.requests import JobSpec

RESULT_FORMAT = 1


class Identity(BaseModel):
    format: Literal[1] = 1
    solver: str
    fingerprint: str
    job_id: str
    """Of the latest run in this folder."""


class Orders(BaseModel):
    """What the launcher tells the ranks that it starts."""

    solver: str
    path: Path
    table: dict[str, Any]
    spec: JobSpec
    status: JobStatus


class Outcome(BaseModel):
    """How the ranks ended. Ranks that were killed leave none."""

    kind: Literal["done", "error", "interrupted", "relayout"]
    text: str = ""
    exit_code: int = 0


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def log(self) -> Path:
        return self.path / "ranks.log"

    @property
    def trace(self) -> Path:
        return self.path / "trace.jsonl"

    @property
    def orders(self) -> Path:
        return self.path / ".orders.json"

    @property
    def _outcome(self) -> Path:
        return self.path / ".outcome.json"

    @contextmanager
    def claim(self, identity: Identity) -> Iterator[str | None]:
        """Hold the folder for this job. Yields the id of the run that held it before, if any."""
        marker, lock = self.path / "run.json", FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another --out."
            ) from None
        try:
            before = self._identity(marker)
            if before is None and (self.path / "result.json").exists():
                raise InputError(f"{self.path} has other results. Choose another --out.")
            if before and before.fingerprint != identity.fingerprint:
                raise InputError(
                    f"{self.path} holds the results and checkpoints of another job. Choose "
                    "another --out, or leave it out for a new folder in nican-runs/."
                )
            write_text(marker, identity.model_dump_json())
            self.forget_outcome()
            try:
                yield before.job_id if before else None
            except InputError:
                # The solver may have found another job's tasks here, which must stay that job's.
                if before is None and not (self.path / "result.json").exists():
                    marker.unlink(missing_ok=True)
                raise
        finally:
            lock.release()

    def _identity(self, marker: Path) -> Identity | None:
        try:
            return Identity.model_validate_json(marker.read_bytes()) if marker.exists() else None
        except ValidationError:
            raise InputError(
                f"{marker} is not this NICAN's. Choose another --out, or upgrade NICAN."
            ) from None

    def leave_outcome(self, outcome: Outcome) -> bool:
        """The first rank to leave one is the only one, so an error is shown once."""
        scratch = self.path / f".outcome-{os.urandom(8).hex()}"
        try:
            scratch.write_text(outcome.model_dump_json(), encoding="utf-8")
            os.link(scratch, self._outcome)
        except FileExistsError:
            return False
        except OSError:  # A file system without links, or a full one.
            with suppress(OSError):
                scratch.replace(self._outcome)
        finally:
            scratch.unlink(missing_ok=True)
        return True

    def outcome(self) -> Outcome | None:
        with suppress(FileNotFoundError, ValidationError):
            return Outcome.model_validate_json(self._outcome.read_bytes())
        return None

    def forget_outcome(self) -> None:
        self._outcome.unlink(missing_ok=True)

    def write_result(self, result: dict[str, Any]) -> None:
        write_text(self.path / "result.json", json.dumps(result, allow_nan=False))

    def result(self) -> dict[str, Any]:
        path = self.path / "result.json"
        if not path.is_file():
            raise InputError(f"{self.path} holds no finished run. Give the folder of one.")
        with suppress(ValueError, RecursionError):
            result = json.loads(read_text(path, 16 * GIB))
            if isinstance(result, dict) and result.get("format") == RESULT_FORMAT:
                return result
        raise InputError(f"{path} is damaged, or from a newer NICAN. Run the job again.")

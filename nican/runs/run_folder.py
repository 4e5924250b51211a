"""A run's folder: which job it holds, what its ranks are told, and what they leave behind."""

import json
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from nican.base.files import read_text, write_text
from nican.base.locks import Lock, LockBusy
from nican.base.units import GIB
from nican.errors import InputError, Interrupted, NicanError
from nican.protocol.replies import JobStatus
from nican.protocol.requests import JobSpec
from nican.runs.job_file import JobFile

RESULT_FORMAT = 1
_OUTCOME_BYTES = 4096


class Identity(BaseModel):
    format: Literal[1] = 1
    solver: str
    fingerprint: str
    job_id: str
    """Of the latest run in this folder."""


class Orders(BaseModel):
    """What the launcher tells the ranks that it starts."""

    model_config = ConfigDict(ser_json_inf_nan="constants")
    job: JobFile
    spec: JobSpec
    status: JobStatus


class RunOutcome(BaseModel):
    """How the ranks ended. Ranks that were killed leave none."""

    kind: Literal["done", "error", "interrupted", "relayout"]
    text: str = ""
    exit_code: int = 0
    notes: list[str] = []
    """The last of them may have come too late for the manager to pass on."""

    @classmethod
    def of(cls, error: NicanError) -> Self:
        if isinstance(error, Interrupted):
            return cls(kind="interrupted", text=str(error), exit_code=error.exit_code)
        return cls(kind="error", text=str(error), exit_code=error.exit_code)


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

    @property
    def _blank_outcome(self) -> Path:
        """Written before the ranks start, so that they can still say that the disk is full."""
        return self.path / ".outcome-blank"

    @property
    def _marker(self) -> Path:
        return self.path / "run.json"

    @contextmanager
    def claim(self, identity: Identity) -> Iterator[str | None]:
        """Hold the folder for this job. Yields the id of the run that held it before, if any."""
        marker = self._marker
        lock = ExitStack()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.enter_context(Lock(self.path / ".lock").held())
        except LockBusy:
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
            try:
                write_text(marker, identity.model_dump_json())
                self.forget_outcome()
            except OSError as error:
                raise self.cannot_write(error) from None
            try:
                yield before.job_id if before else None
            except InputError:
                # The solver may have found another job's tasks here, which must stay that job's.
                if before is None and not (self.path / "result.json").exists():
                    marker.unlink(missing_ok=True)
                raise
        finally:
            lock.close()

    def _identity(self, marker: Path) -> Identity | None:
        try:
            return Identity.model_validate_json(marker.read_bytes()) if marker.exists() else None
        except ValidationError:
            raise InputError(
                f"{marker} is damaged, or from a newer NICAN. Choose another --out, or upgrade."
            ) from None

    def belongs_to(self, job_id: str | None = None, fingerprint: str | None = None) -> bool:
        """False if the folder was deleted or moved, even if another run has made it anew."""
        try:
            identity = self._identity(self._marker)
        except (FileNotFoundError, InputError):
            return False
        except OSError:  # A network disk's passing trouble proves nothing.
            return True
        if identity is None:
            return False
        return job_id in (None, identity.job_id) and fingerprint in (None, identity.fingerprint)

    def fault(self, job_id: str | None = None) -> NicanError | None:
        """What keeps the job from using this folder now, if anything does."""
        if not self.belongs_to(job_id):
            return self.loss()
        try:
            with tempfile.TemporaryFile(dir=self.path, buffering=0) as trial:
                trial.write(bytes(_OUTCOME_BYTES))
                os.fsync(trial.fileno())
        except OSError as error:
            return self.cannot_write(error)
        return None

    def loss(self) -> NicanError:
        return NicanError(
            f"The run's folder {self.path} was deleted or moved while the job ran. Run the job "
            "again; if the folder was moved, name it with --out to resume."
        )

    def cannot_write(self, error: OSError) -> NicanError:
        return NicanError(
            f"Cannot write to {self.path}: {error.strerror}. Free some space or mend the folder's "
            "permissions, and run the same command to resume."
        )

    def leave_outcome(self, outcome: RunOutcome) -> bool:
        """Returns whether this rank is the first. Only its outcome counts, so errors show once."""
        own = self.path / f".outcome-{os.urandom(8).hex()}"
        try:
            self._blank_outcome.rename(own)
        except OSError:
            if any(path != self._blank_outcome for path in self.path.glob(".outcome*")):
                return False
        short = outcome.model_copy(update={"text": outcome.text[:600], "notes": []})
        for each in (outcome, short):
            with suppress(OSError):
                own.touch()
                with own.open("r+b") as file:
                    file.write(each.model_dump_json().encode())
                    file.truncate()
                own.replace(self._outcome)
                break
        return True

    def outcome(self) -> RunOutcome | None:
        with suppress(FileNotFoundError, ValidationError):
            return RunOutcome.model_validate_json(self._outcome.read_bytes())
        return None

    def forget_outcome(self) -> None:
        for path in self.path.glob(".outcome*"):
            path.unlink(missing_ok=True)
        self._blank_outcome.write_bytes(b" " * _OUTCOME_BYTES)

    def write_result(self, result: dict[str, Any], fingerprint: str, spare: Path) -> None:
        """If this folder cannot take the result, it is saved as `spare`, and the error says so."""
        text = json.dumps(result, allow_nan=False)
        text = f'{text[:-1]}, "crc32": {zlib.crc32(text.encode())}}}'
        try:
            if self.belongs_to(fingerprint=fingerprint):
                return write_text(self.path / "result.json", text)
            failure = self.loss()
        except OSError as error:
            failure = self.cannot_write(error)
        with suppress(OSError):
            write_text(spare, text)
            failure = NicanError(f"{failure} The finished result is saved as {spare}.")
        raise failure

    def result(self) -> dict[str, Any]:
        path = self.path / "result.json"
        if not path.is_file():
            raise InputError(f"{self.path} holds no finished run. Give the folder of one.")
        with suppress(ValueError, RecursionError):
            text = read_text(path, 16 * GIB)
            result = json.loads(text)
            if isinstance(result, dict) and result.get("format") == RESULT_FORMAT:
                if _is_intact(result, text):
                    return result
                raise InputError(
                    f"{path} fails its checksum, so it was damaged or edited. Run the job again, "
                    "or remove the key crc32 to keep your edits."
                )
        raise InputError(f"{path} is damaged, or from a newer NICAN. Run the job again.")


def _is_intact(result: dict[str, Any], text: str) -> bool:
    """`crc32` is that of the compact text of all other keys. Release 0.1.0 wrote none."""
    as_written = text.rpartition(', "crc32": ')[0] + "}"
    if result.get("crc32") in (None, zlib.crc32(as_written.encode())):
        return True
    others = {key: value for key, value in result.items() if key != "crc32"}
    return result["crc32"] == zlib.crc32(json.dumps(others).encode())

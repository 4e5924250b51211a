"""The decisions that outlive a manager. Changing these changes the journal's format."""

from typing import Annotated, Literal

from pydantic import Field

from nican.protocol.replies import JobState
from nican.protocol.requests import JobSpec
from nican.protocol.work import Slot, Value


class JobRecord(Value):
    type: Literal["job"] = "job"
    key: str
    in_force: bool
    spec: JobSpec
    state: JobState
    attempt: int
    crashes: int
    reason: str
    slots: tuple[Slot, ...]
    cores: dict[str, int]
    base_bytes: dict[str, int]
    pids: tuple[int, ...]
    strikes: dict[str, int]
    memory_boost: dict[str, int]
    cancelled: bool


class DrainRecord(Value):
    type: Literal["drain"] = "drain"
    key: str
    in_force: bool


Record = Annotated[JobRecord | DrainRecord, Field(discriminator="type")]

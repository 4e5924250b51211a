"""The policy file: how tasks are placed, and the limits that the manager keeps."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from nican.base.config import Settings, read_toml, suggest, validate
from nican.errors import InputError

Duration = Annotated[float, Field(gt=0, le=1e9)]
Count = Annotated[int, Field(ge=1, le=10**6)]


class GroupRules(Settings):
    cores: Count | None = None
    """The size of fixed groups. By default a group is a whole node."""
    regroup: bool = True
    """Whether `adaptive` may split and merge groups."""
    max_threads: Count = 16
    """A job that can use threads gets one rank for at most this many cores."""


class MemoryRules(Settings):
    headroom_mib: Annotated[float, Field(ge=0, le=1e9)] = 128
    """Never promised, on any node."""


class Timeouts(Settings):
    sample_s: Annotated[float, Field(ge=0.05, le=3600)] = 1
    silent_s: Duration = 10
    """A node this long silent, or a rank this long stopped, loses its tasks."""
    stalled_s: Duration = 30
    """A job with such a rank and no progress for this long is restarted on what is left."""
    memory_wait_s: Duration = 3600
    """A job that can start none of its tasks for this long fails."""

    @model_validator(mode="after")
    def _samples_outrun_silence(self) -> Self:
        if self.silent_s < 2 * self.sample_s:
            raise ValueError("silent_s must be at least twice sample_s. Raise it.")
        return self


class Retries(Settings):
    job: Annotated[int, Field(ge=0, le=1000)] = 5
    """Restarts after a lost rank."""
    task: Annotated[int, Field(ge=1, le=1000)] = 2
    """Further tries of a task that was running when a rank died."""


class NodeLimit(Settings):
    cores: Annotated[int, Field(ge=0)] | None = None
    memory_mib: Annotated[float, Field(ge=0, le=1e12)] | None = None


class TunerBounds(Settings):
    max_trials: Annotated[int, Field(ge=0, le=1000)] = 40
    """Timed trials in one search. With 0, the first setting that fits is kept."""
    trial_s: Duration = 0.1
    interval_s: Duration = 1
    """Between checks of memory and balance, once settled."""
    bounds: dict[str, tuple[int, int]] = Field(default={}, max_length=64)
    """The least and greatest value of a parameter, such as kcol = [8, 256]."""


class PolicyFile(Settings):
    policy: str = "adaptive"
    groups: GroupRules = Field(default_factory=GroupRules)
    memory: MemoryRules = Field(default_factory=MemoryRules)
    timeouts: Timeouts = Field(default_factory=Timeouts)
    retries: Retries = Field(default_factory=Retries)
    tuner: TunerBounds = Field(default_factory=TunerBounds)
    nodes: dict[str, NodeLimit] = Field(default={}, max_length=4096)
    """By node name or shell pattern. The first match counts."""

    @field_validator("policy")
    @classmethod
    def _is_installed(cls, name: str) -> str:
        known = policy_names()
        matches = [policy for policy in known if policy.lower() == name.lower()]
        if not matches:
            raise ValueError(f"there is no policy '{name}'. {suggest(name, known)}")
        return matches[0]


def policy_names() -> list[str]:
    from nican.base.plugins import offered

    return sorted(offered("policies"))


def load_policy(name_or_file: str | None) -> PolicyFile:
    if name_or_file is None:
        return PolicyFile()
    path = Path(name_or_file)
    if path.is_file() or path.suffix.lower() == ".toml":
        return validate(PolicyFile, read_toml(path), path)
    try:
        return validate(PolicyFile, {"policy": name_or_file}, "")
    except InputError as error:
        raise InputError(f"--{error}") from None

"""What the manager answers."""

from typing import Annotated, Literal

from pydantic import Field

from nican.protocol.work import Advice, Slot, Value

JobState = Literal["waiting", "running", "recovering", "done", "failed", "stopped", "refused"]


class Ok(Value):
    type: Literal["ok"] = "ok"
    text: str = ""


class Refusal(Value):
    type: Literal["refusal"] = "refusal"
    text: str
    cause: Literal["input", "failure", "unknown_job"] = "input"


class Watch(Value):
    type: Literal["watch"] = "watch"
    pids: tuple[int, ...]
    sample_s: float
    idle_s: float
    """How long the manager has had no job."""


class RunningTask(Value):
    name: str
    count: int
    """More than one for a batch."""
    cores: int
    node: str
    implementation: str
    running_s: float


class JobStatus(Value):
    id: str
    name: str
    state: JobState
    policy: str
    attempt: int
    reason: str
    """Why it has its placement, or waits, or failed."""
    cores: int
    ranks: int
    slots: tuple[Slot, ...] = ()
    """Only in the answer to the job's own requests."""
    order: Literal["stop", "restart"] | None = None
    """What its launcher should do to the ranks."""
    label: str = ""
    done: int = 0
    total: int = 0
    left_s: float | None = None
    queued: int = 0
    waits_for: str = ""
    running: tuple[RunningTask, ...] = ()
    notes: tuple[str, ...] = ()
    adaptations: tuple[str, ...] = ()


class Jobs(Value):
    type: Literal["jobs"] = "jobs"
    jobs: tuple[JobStatus, ...]


class Assignment(Value):
    """For the first of `ranks`, which calls the others in."""

    type: Literal["assignment"] = "assignment"
    phase: int
    id: int
    tasks: tuple[int, ...]
    ranks: tuple[int, ...]
    implementation: int
    reason: str = ""
    """Given when the placement is an adaptation."""


class GiveUp(Value):
    """For the first rank of a task that checks: leave it at the next check."""

    type: Literal["give_up"] = "give_up"
    phase: int
    assignment: int


class Wait(Value):
    type: Literal["wait"] = "wait"
    phase: int


class PhaseOver(Value):
    type: Literal["phase_over"] = "phase_over"
    phase: int
    then: Literal["go_on", "stop", "relayout"] = "go_on"


class Advised(Value):
    type: Literal["advised"] = "advised"
    advice: Advice
    stop: bool = False


class MemorySeries(Value):
    type: Literal["memory_series"] = "memory_series"
    free_bytes: dict[str, list[tuple[float, int]]]
    """For each node, pairs of seconds before now and free bytes."""


class NodeStatus(Value):
    name: str
    host: str
    machine: str
    alive: bool
    drained: bool
    cores: int
    promised_cores: int
    free_memory_bytes: int
    promised_memory_bytes: int
    speed: float
    gpus: int


class Status(Value):
    type: Literal["status"] = "status"
    policy: str
    node_count: int
    nodes: tuple[NodeStatus, ...]
    jobs: tuple[JobStatus, ...]


Reply = Annotated[
    Ok
    | Refusal
    | Watch
    | Jobs
    | Assignment
    | GiveUp
    | Wait
    | PhaseOver
    | Advised
    | MemorySeries
    | Status,
    Field(discriminator="type"),
]

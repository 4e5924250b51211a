"""What monitors, clients and commands tell the manager. Each may be sent twice without harm."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import Field

from nican.protocol.policy_file import PolicyFile
from nican.protocol.work import (
    MAX_RANKS,
    Bytes,
    Candidate,
    Cores,
    Demand,
    Name,
    Seconds,
    Task,
    Text,
    Value,
)

Index = Annotated[int, Field(ge=0, lt=2**63)]
Ranks = Annotated[tuple[Index, ...], Field(min_length=1, max_length=MAX_RANKS)]
Names = Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_RANKS)]
Then = Literal["hold", "start", "close"]
TASKS_PER_MESSAGE = 250


class Gpu(Value):
    index: Index
    name: Name
    free_memory_bytes: Bytes


class Process(Value):
    pid: Index
    memory_bytes: Bytes = 0
    state: Literal["running", "stopped", "gone"] = "running"


class Sample(Value):
    """A node's state. Memory and cores are what this user may use there."""

    type: Literal["sample"] = "sample"
    node: Name
    host: Name
    """How MPI reaches it."""
    machine: Text = ""
    """What it calls itself, whatever its monitor was named."""
    cores: Cores
    free_memory_bytes: Bytes
    total_memory_bytes: Bytes
    speed: Annotated[float, Field(ge=0.01, le=100)] | None = None
    """Of one core, measured when the monitor started. A common core has about 1."""
    oom_kills: Index | None = None
    gpus: tuple[Gpu, ...] = Field(default=(), max_length=64)
    processes: tuple[Process, ...] = Field(default=(), max_length=MAX_RANKS)
    """The ranks that the manager asked it to watch."""
    reserved: bool = False
    """Only jobs that name the node may use it."""
    leaving: bool = False
    """The monitor's last sample."""


class JobSpec(Value):
    id: Name
    name: Name
    program: Text = ""
    """Whose learnt costs the job uses and adds to: a solver, or a script's path. Else its name."""
    demand: Demand = Field(default_factory=Demand)
    ranks: Cores | None = None
    threads: Cores | None = None
    max_threads: Cores = MAX_RANKS
    nodes: Names | None = None
    """The nodes that it may use, if not all."""
    rank_nodes: Names | None = None
    """Each rank's node, if someone else started the ranks. Such a job cannot be restarted."""
    groups: Annotated[tuple[Ranks, ...], Field(max_length=MAX_RANKS)] | None = None
    """The fixed groups of the ranks that take tasks, in place of the policy's."""
    policy: PolicyFile | None = None

    @property
    def fixed_threads(self) -> int | None:
        """The cores of each rank, if the user or the program states them."""
        return self.threads or (self.demand.rank_cores if self.demand.rank_cores > 1 else None)


class Submit(Value):
    """Jobs that arrive together divide the free cores. Sent again, it asks how they are."""

    type: Literal["submit"] = "submit"
    jobs: tuple[JobSpec, ...] = Field(min_length=1, max_length=256)


class Preview(Value):
    """Where would this job run, once the nodes are free of others?"""

    type: Literal["preview"] = "preview"
    spec: JobSpec


class AboutJob(Value):
    job: Name


class Attach(AboutJob):
    """The ranks are up."""

    type: Literal["attach"] = "attach"
    pids: Ranks


class AddTasks(AboutJob):
    type: Literal["add_tasks"] = "add_tasks"
    phase: Index
    """Rises with each phase of a job. A new phase replaces the last."""
    label: Name
    offset: Index
    """The index of this message's first task in the phase."""
    tasks: tuple[Task, ...] = Field(max_length=TASKS_PER_MESSAGE)
    then: Then
    """More follow at once; place what is there; or place it and end the phase after it."""
    done_before: Index = 0
    """Tasks under this label that earlier phases finished."""


def in_messages(
    job: str,
    phase: int,
    label: str,
    tasks: Sequence[Task],
    offset: int = 0,
    then: Then = "close",
    done_before: int = 0,
) -> Iterator[AddTasks]:
    for first in range(0, len(tasks), TASKS_PER_MESSAGE):
        chunk = tuple(tasks[first : first + TASKS_PER_MESSAGE])
        yield AddTasks(
            job=job,
            phase=phase,
            label=label[:200] or "tasks",
            offset=offset + first,
            tasks=chunk,
            then=then if first + len(chunk) == len(tasks) else "hold",
            done_before=done_before,
        )


class Finished(Value):
    assignment: Index
    seconds: Seconds
    peak_bytes: Bytes | None = None
    """What the leading rank took for the task, if that set a new peak."""
    resident_bytes: Bytes = 0
    """What it still holds."""
    warm_up: bool = False
    """The first work of a process pays for imports and compiling, so nothing is learnt from it."""
    gave_up: bool = False
    """The task obeyed `GiveUp`, and has no result."""


class Next(AboutJob):
    """An idle rank asks for work. The answer may come later, so it asks again now and then."""

    type: Literal["next"] = "next"
    phase: Index
    rank: Index
    finished: Finished | None = None
    leaving: bool = False
    """It takes no more tasks, which ends the phase for all."""


class Checking(AboutJob):
    """A running task checks whether to give up, so it may be told to. Gets no other answer."""

    type: Literal["checking"] = "checking"
    phase: Index
    rank: Index
    assignment: Index
    every_s: Seconds
    """The longest time between two of its checks since the last such message."""


class GiveBack(AboutJob):
    """A batch proves slow. Its rank runs the first `keep` tasks, and the rest wait again."""

    type: Literal["give_back"] = "give_back"
    phase: Index
    rank: Index
    assignment: Index
    keep: Annotated[int, Field(ge=1, lt=2**63)]


class Holding(AboutJob):
    """A running task has grown to this much memory on each of its ranks."""

    type: Literal["holding"] = "holding"
    phase: Index
    rank: Index
    assignment: Index
    peak_bytes: Bytes


class Progress(AboutJob):
    """Gets no answer."""

    type: Literal["progress"] = "progress"
    label: Name
    done: Index
    total: Index


class Note(AboutJob):
    """A line for the user. Gets no answer."""

    type: Literal["note"] = "note"
    text: Text


class Tune(AboutJob):
    type: Literal["tune"] = "tune"
    key: Text
    candidates: tuple[Candidate, ...] = Field(min_length=1, max_length=256)


class Timings(AboutJob):
    type: Literal["timings"] = "timings"
    round: Index
    """How many timings this tuner sent before."""
    seconds_per_step: Seconds
    busy_s: tuple[Seconds, ...] = Field(max_length=MAX_RANKS)


class Restart(AboutJob):
    """The ranks of `attempt` have ended, and the job wants a new placement."""

    type: Literal["restart"] = "restart"
    attempt: Index
    crashed: bool


class End(AboutJob):
    type: Literal["end"] = "end"
    outcome: Literal["done", "failed", "stopped"]


class AskMemory(AboutJob):
    type: Literal["ask_memory"] = "ask_memory"


class Cancel(AboutJob):
    """`job` may be an id or a name."""

    type: Literal["cancel"] = "cancel"


class Drain(Value):
    type: Literal["drain"] = "drain"
    node: Name
    drained: bool = True


class AskStatus(Value):
    type: Literal["ask_status"] = "ask_status"
    nodes_from: Index = 0
    """A long list of nodes comes in pages."""


class Reload(Value):
    type: Literal["reload"] = "reload"


class ListenWidely(Value):
    """A private manager is to listen on every interface too, for a job on several nodes."""

    type: Literal["listen_widely"] = "listen_widely"


class Stop(Value):
    type: Literal["stop"] = "stop"
    only_private_and_idle: bool = False


Request = Annotated[
    Sample
    | Submit
    | Preview
    | Attach
    | AddTasks
    | Next
    | Checking
    | GiveBack
    | Holding
    | Progress
    | Note
    | Tune
    | Timings
    | Restart
    | End
    | AskMemory
    | Cancel
    | Drain
    | AskStatus
    | Reload
    | ListenWidely
    | Stop,
    Field(discriminator="type"),
]

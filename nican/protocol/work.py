"""How a program describes its work, and what the manager gives it. No chemistry."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MAX_RANKS = 16_384

Name = Annotated[str, Field(min_length=1, max_length=200)]
Text = Annotated[str, Field(max_length=4000)]
Bytes = Annotated[int, Field(ge=0, lt=2**80)]
Seconds = Annotated[float, Field(ge=0, le=1e15)]
Cores = Annotated[int, Field(ge=1, le=MAX_RANKS)]
Choice = Annotated[dict[Name, int | Name], Field(max_length=16)]
"""Values for a program's tunable parameters, such as {"kcol": 64, "exchange": "one-sided"}."""


class Value(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Demand(Value):
    """What a whole job needs. On n ranks it takes `shared_bytes + n * rank_bytes` at least."""

    max_cores: Cores = MAX_RANKS
    """More cores than this would stand idle."""
    threaded: bool = False
    """Whether a rank can use several cores. If not, each core gets its own rank."""
    rank_cores: Cores = 1
    """Each rank needs this many cores of one node. A node with fewer free gets no rank."""
    rank_bytes: Bytes = 0
    """Held by every rank: the interpreter, replicated tables, the smallest buffers."""
    shared_bytes: Bytes = 0
    """Divided over the ranks by their shares."""
    task_bytes: Bytes = 0
    """The most that one task needs in its leanest implementation; some node must have it."""
    gpu_bytes: Bytes = 0
    """The least that the job needs on each GPU, or 0 if it has no use for one."""
    needs_gpu: bool = False
    work_s: Seconds = 0
    """A guess at the time on one core, or 0 if there is none."""
    shrink: Text = ""
    """What takes the memory and how to need less, for the message that refuses the job."""

    def least_bytes(self, ranks: int, frees_task_bytes_first: bool = False) -> int:
        """On all ranks together. `task_bytes` may be given back before `shared_bytes` are taken."""
        if frees_task_bytes_first:
            return ranks * self.rank_bytes + max(self.task_bytes, self.shared_bytes)
        return ranks * self.rank_bytes + self.task_bytes + self.shared_bytes


class Slot(Value):
    """One rank's place."""

    node: Name
    host: Name
    threads: Cores = 1
    share: Annotated[float, Field(ge=0, le=1)] = 1
    """Its part of the job's divisible work and memory. The shares of a job sum to one."""
    gpu: int | None = None
    """The index of its GPU on the node."""


class Implementation(Value):
    """One way to run a task. On n ranks, each holds `rank_bytes + shared_bytes / n`."""

    name: Name = "default"
    rank_bytes: Bytes = 0
    shared_bytes: Bytes = 0
    slowdown: Annotated[float, Field(gt=0, le=1e6)] = 1
    """Its time relative to the task's size."""

    def bytes_per_rank(self, ranks: int) -> int:
        return self.rank_bytes + self.shared_bytes // ranks


class Task(Value):
    name: Name
    """Unique in its phase. A name that comes again is kept on the same rank where that is free."""
    kind: Name = "task"
    """Tasks of one kind take about the same time per unit of size, which the manager learns."""
    size: Seconds = 1
    """A guess at its seconds on one core."""
    parallel_fraction: Annotated[float, Field(ge=0, le=1)] = 0
    """The p of Amdahl's law. With 0 it runs on one rank, unless a policy's groups are fixed."""
    implementations: Annotated[tuple[Implementation, ...], Field(min_length=1, max_length=8)] = (
        Implementation(),
    )
    """Fastest first."""
    resumes: bool = False
    """When given up, it stores its state for the next attempt. It is then never duplicated."""
    # A manager of an earlier release refuses this key, so it is sent only where it matters.
    network_slowdown: float = Field(default=1, ge=1, le=1e6, exclude_if=lambda factor: factor == 1)
    """The factor by which it takes longer if its ranks lie on several nodes."""


class Candidate(Value):
    """A setting that the tuner may try."""

    choice: Choice
    rank_bytes: Bytes = 0
    """What it takes on each rank beyond the job's `Demand`."""


class Advice(Value):
    """How to run the next steps."""

    choice: Choice
    slots: tuple[Slot, ...]
    """Each rank's threads and share."""
    reason: Text
    steps: int = 1
    """How many steps to take before asking again."""
    trial: bool = False
    """The setting is only being timed."""
    relayout: bool = False
    """The job no longer fits where it is: store the state and raise `Relayout`."""

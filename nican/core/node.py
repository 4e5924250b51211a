"""A node's ledger: what it has, and what each job was promised of it."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Self

from nican.base.units import MIB
from nican.protocol.policy_file import NodeLimit, PolicyFile
from nican.protocol.requests import Gpu, Sample

_NO_LIMIT = 2**80


@dataclass(frozen=True)
class Limits:
    """What a policy file allows on one node.

    The manager's file binds all jobs together. A file that came with a command binds only the
    jobs that brought those same limits.
    """

    cores: int = _NO_LIMIT
    memory_bytes: int = _NO_LIMIT
    headroom_bytes: int = 0

    @classmethod
    def of(cls, policy: PolicyFile, node: str) -> Self:
        matches = (limit for pattern, limit in policy.nodes.items() if fnmatchcase(node, pattern))
        limit = next(matches, NodeLimit())
        return cls(
            cores=_NO_LIMIT if limit.cores is None else limit.cores,
            memory_bytes=_NO_LIMIT if limit.memory_mib is None else int(limit.memory_mib * MIB),
            headroom_bytes=int(policy.memory.headroom_mib * MIB),
        )


@dataclass
class Promise:
    """One job's part of one node."""

    cores: int
    base_bytes: int
    """For its ranks, whatever they run."""
    gpus: frozenset[int] = frozenset()
    limits: Limits | None = None
    """Those of the job's own policy file."""
    resident_bytes: int = 0
    """What its ranks said they hold between tasks. It counts where it exceeds `base_bytes`."""
    work_bytes: int = 0
    """For its running tasks or its tuned buffers, from the moment of placement."""
    held_bytes: int = 0
    """What the monitor last saw it hold, which the free memory already leaves out."""
    claim: tuple[float, int] | None = None
    """Since when, and how many bytes, a large task waits for. Others must leave them free."""

    @property
    def bytes(self) -> int:
        return max(self.base_bytes, self.resident_bytes) + self.work_bytes


@dataclass
class Node:
    name: str
    heard_at: float
    sample: Sample | None = None
    """None while only the journal has named the node."""
    free_bytes: int = 0
    alive: bool = True
    has_left: bool = False
    """Its monitor said goodbye."""
    drained: bool = False
    limits: Limits = field(default_factory=Limits)
    """Those of the manager's policy file."""
    least_headroom_bytes: int = 0
    """What that file states. A job's own file may lower only the default."""
    promises: dict[str, Promise] = field(default_factory=dict)

    def obey(self, policy: PolicyFile) -> None:
        self.limits = Limits.of(policy, self.name)
        is_stated = "headroom_mib" in policy.memory.model_fields_set
        self.least_headroom_bytes = self.limits.headroom_bytes if is_stated else 0

    @property
    def host(self) -> str:
        return self.sample.host if self.sample else self.name

    @property
    def takes_work(self) -> bool:
        return self.alive and not self.drained and self.sample is not None

    @property
    def speed(self) -> float | None:
        """As its monitor measured it."""
        return self.sample.speed if self.sample else None

    @property
    def oom_kills(self) -> int | None:
        return self.sample.oom_kills if self.sample else None

    @property
    def cores(self) -> int:
        return min(self.sample.cores, self.limits.cores) if self.sample else 0

    @property
    def free_cores(self) -> int:
        return max(0, self.cores - sum(promise.cores for promise in self.promises.values()))

    def cores_within(self, limits: Limits | None) -> int:
        return min(self.cores, limits.cores) if limits else self.cores

    def free_cores_within(self, limits: Limits | None) -> int:
        if limits is None:
            return self.free_cores
        used = sum(p.cores for p in self.promises.values() if p.limits == limits)
        return max(0, min(self.free_cores, limits.cores - used))

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.sample.gpus if self.sample else ()

    @property
    def free_gpus(self) -> tuple[Gpu, ...]:
        taken = {index for promise in self.promises.values() for index in promise.gpus}
        return tuple(gpu for gpu in self.gpus if gpu.index not in taken)

    @property
    def held_bytes(self) -> int:
        return sum(promise.held_bytes for promise in self.promises.values())

    def capacity_bytes(self, limits: Limits | None) -> int:
        """What could be promised if nothing else ran here, ours or anyone's."""
        total_bytes = self.sample.total_memory_bytes if self.sample else _NO_LIMIT
        return min(self._for_all_jobs(total_bytes, limits), (limits or self.limits).memory_bytes)

    def pool_bytes(self, limits: Limits | None) -> int:
        """What a job could hold if no other job of ours ran, given what other programs hold."""
        pool = self._for_all_jobs(self.free_bytes + self.held_bytes, limits)
        return min(pool, (limits or self.limits).memory_bytes)

    def spare_bytes(self, job: str = "", limits: Limits | None = None) -> int:
        """What `job`, or a new job with `limits`, could be promised on top of what it has."""
        own = self.promises.get(job)
        if own:
            limits = own.limits
        waits_since = own.claim[0] if own and own.claim else float("inf")
        spare = self._for_all_jobs(self.free_bytes + self.held_bytes, limits)
        allowed = limits.memory_bytes if limits else _NO_LIMIT
        for promise in self.promises.values():
            # Not what the job itself was seen to hold: that may be for a task that has ended.
            taken = promise.bytes if promise is own else max(promise.bytes, promise.held_bytes)
            spare -= taken
            if limits and promise.limits == limits:
                allowed -= taken
            if promise.claim and promise.claim[0] < waits_since:
                spare -= promise.claim[1]
        return min(spare, allowed)

    def release(self, job: str) -> None:
        if promise := self.promises.pop(job, None):
            self.free_bytes += promise.held_bytes  # Until the next sample says so too.

    def _for_all_jobs(self, usable_bytes: int, limits: Limits | None) -> int:
        headroom = max((limits or self.limits).headroom_bytes, self.least_headroom_bytes)
        return min(usable_bytes - headroom, self.limits.memory_bytes)

"""A node's ledger: what it has, and what each job was promised of it."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from nican.base.units import MIB
from nican.protocol.policy_file import NodeLimit, PolicyFile
from nican.protocol.requests import Gpu, Sample


@dataclass
class Promise:
    """One job's part of one node."""

    cores: int
    base_bytes: int
    """For its ranks, whatever they run."""
    gpus: frozenset[int] = frozenset()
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
    drained: bool = False
    limit: NodeLimit = field(default_factory=NodeLimit)
    headroom_bytes: int = 0
    promises: dict[str, Promise] = field(default_factory=dict)

    def obey(self, policy: PolicyFile) -> None:
        limits = (limit for name, limit in policy.nodes.items() if fnmatchcase(self.name, name))
        self.limit = next(limits, NodeLimit())
        self.headroom_bytes = int(policy.memory.headroom_mib * MIB)

    @property
    def host(self) -> str:
        return self.sample.host if self.sample else self.name

    @property
    def takes_work(self) -> bool:
        return self.alive and not self.drained and self.sample is not None

    @property
    def cores(self) -> int:
        cores = self.sample.cores if self.sample else 0
        return cores if self.limit.cores is None else min(cores, self.limit.cores)

    @property
    def free_cores(self) -> int:
        return max(0, self.cores - sum(promise.cores for promise in self.promises.values()))

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.sample.gpus if self.sample else ()

    @property
    def free_gpus(self) -> tuple[Gpu, ...]:
        taken = {index for promise in self.promises.values() for index in promise.gpus}
        return tuple(gpu for gpu in self.gpus if gpu.index not in taken)

    @property
    def capacity_bytes(self) -> int:
        """What could be promised if nothing else ran here, ours or anyone's."""
        return self._limited(self.sample.total_memory_bytes if self.sample else 2**80)

    @property
    def pool_bytes(self) -> int:
        """What our jobs may hold together, given what other programs hold now."""
        return self._limited(self.free_bytes + self.held_bytes)

    @property
    def held_bytes(self) -> int:
        return sum(promise.held_bytes for promise in self.promises.values())

    def spare_bytes(self, job: str = "") -> int:
        """What `job`, or a new job, could be promised on top of what it has."""
        own = self.promises.get(job)
        waits_since = own.claim[0] if own and own.claim else float("inf")
        spare = self.pool_bytes
        for promise in self.promises.values():
            if promise is own:
                # Not what it was seen to hold: that sample may be of a task that has ended.
                spare -= promise.bytes
                continue
            spare -= max(promise.bytes, promise.held_bytes)
            if promise.claim and promise.claim[0] < waits_since:
                spare -= promise.claim[1]
        return spare

    def release(self, job: str) -> None:
        if promise := self.promises.pop(job, None):
            self.free_bytes += promise.held_bytes  # Until the next sample says so too.

    def _limited(self, usable_bytes: int) -> int:
        usable_bytes -= self.headroom_bytes
        if self.limit.memory_mib is None:
            return usable_bytes
        return min(usable_bytes, int(self.limit.memory_mib * MIB))

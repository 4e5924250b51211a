"""Serve the manager's state to Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from nican.core.state import Core
from nican.core.status import job_status, node_status
from nican.errors import InputError
from nican.protocol.replies import JobStatus, NodeStatus
from nican.transport.listener import LOOPBACK

_REFRESH_S = 1.0
_OF_NODES = {
    "alive": "1 if the node's monitor is heard",
    "cores": "Cores that may be used",
    "promised_cores": "Cores promised to jobs",
    "free_memory_bytes": "Memory that is free for this user",
    "promised_memory_bytes": "Memory promised to jobs",
    "speed": "Measured speed of one core",
}
_OF_JOBS = {
    "cores": "Cores that the job holds",
    "done": "Tasks or steps finished in the present stage",
    "size": "Tasks or steps in the present stage",
    "queued": "Tasks that wait",
    "attempt": "Restarts so far",
}


class Metrics(Collector):
    """The server's threads read a snapshot, never the core."""

    def __init__(self, address: str) -> None:
        self._nodes: list[NodeStatus] = []
        self._jobs: list[JobStatus] = []
        self._due_at = 0.0
        registry = CollectorRegistry()
        registry.register(self)
        host, _, port = address.rpartition(":")
        try:
            if not port.isdecimal():
                raise OSError("a port is a number")
            start_http_server(int(port), host or LOOPBACK, registry)
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(
                f"Cannot serve metrics at '{address}': {error}. Give --metrics a free PORT, "
                "or ADDRESS:PORT."
            ) from None

    def update(self, core: Core, now: float) -> None:
        if now >= self._due_at:
            self._due_at = now + _REFRESH_S
            self._nodes = [node_status(node) for node in core.nodes.values()]
            self._jobs = [job_status(tenant, now) for tenant in core.tenants.values()]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for key, meaning in _OF_NODES.items():
            gauge = GaugeMetricFamily(f"nican_node_{key}", meaning, labels=["node"])
            for node in self._nodes:
                gauge.add_metric([node.name], getattr(node, key))
            yield gauge
        for key, meaning in _OF_JOBS.items():
            gauge = GaugeMetricFamily(f"nican_job_{key}", meaning, labels=["id", "name", "state"])
            field = "total" if key == "size" else key  # Prometheus keeps _total for counters.
            for job in self._jobs:
                gauge.add_metric([job.id, job.name, job.state], getattr(job, field))
            yield gauge

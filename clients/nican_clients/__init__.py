"""Run any program's tasks where the manager places them, and tune it while it runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nican.protocol.work import Advice, Candidate, Demand, Implementation, Task
    from nican_clients.futures.errors import CallTimedOut, WorkerDied
    from nican_clients.futures.executor import Executor
    from nican_clients.session.base import BaseSession
    from nican_clients.session.groups import Group
    from nican_clients.session.results import TaskStore
    from nican_clients.session.session import Session
    from nican_clients.session.tuner import Tuner
    from nican_clients.starting.joining import connect

__all__ = [
    "Advice",
    "BaseSession",
    "CallTimedOut",
    "Candidate",
    "Demand",
    "Executor",
    "Group",
    "Implementation",
    "Session",
    "Task",
    "TaskStore",
    "Tuner",
    "WorkerDied",
    "connect",
]

_MODULE_OF = {
    "Advice": "nican.protocol.work",
    "BaseSession": "nican_clients.session.base",
    "CallTimedOut": "nican_clients.futures.errors",
    "Candidate": "nican.protocol.work",
    "Demand": "nican.protocol.work",
    "Executor": "nican_clients.futures.executor",
    "Group": "nican_clients.session.groups",
    "Implementation": "nican.protocol.work",
    "Session": "nican_clients.session.session",
    "Task": "nican.protocol.work",
    "TaskStore": "nican_clients.session.results",
    "Tuner": "nican_clients.session.tuner",
    "WorkerDied": "nican_clients.futures.errors",
    "connect": "nican_clients.starting.joining",
}


def __getattr__(name: str) -> Any:
    """Import on first use. Importing mpi4py starts MPI, which a launcher must not do."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module("nican.launch.started").forget_inherited_launcher()
    return getattr(import_module(_MODULE_OF[name]), name)

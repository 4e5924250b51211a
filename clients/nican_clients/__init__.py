"""Run any program's tasks where the manager places them, and tune it while it runs."""

from nican.protocol.work import Advice, Candidate, Demand, Implementation, Task
from nican_clients.executor import Executor
from nican_clients.groups import Group
from nican_clients.joining import connect
from nican_clients.session import Session
from nican_clients.tuner import Tuner

__all__ = [
    "Advice",
    "Candidate",
    "Demand",
    "Executor",
    "Group",
    "Implementation",
    "Session",
    "Task",
    "Tuner",
    "connect",
]

"""Run any program's tasks where the manager places them, and tune it while it runs."""

from nican.protocol.work import Advice, Candidate, Demand, Implementation, Task
from nican_clients.futures.executor import Executor
from nican_clients.session.groups import Group
from nican_clients.session.session import Session
from nican_clients.session.tuner import Tuner
from nican_clients.starting.joining import connect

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

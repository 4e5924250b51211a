"""Describe a user's own program to the manager."""

import sys
from functools import cache
from pathlib import Path

from nican.protocol.policy_file import load_policy
from nican.protocol.requests import JobSpec
from nican.protocol.work import Demand
from nican.runs.submission import new_job_id


def new_spec(name: str | None, demand: Demand | None, policy: str | None) -> JobSpec:
    return JobSpec(
        id=new_job_id(),
        name=name or Path(sys.argv[0]).stem[:100] or "python",
        program=_program(),
        demand=demand or Demand(),
        policy=load_policy(policy) if policy else None,
    )


@cache
def _program() -> str:
    """The name under which costs are learnt. Notebooks and `python -c` have no file to go by."""
    script = getattr(sys.modules["__main__"], "__file__", "")
    if Path(script).is_file():
        return str(Path(script).absolute())[-4000:]
    return f"interactive {new_job_id()}"

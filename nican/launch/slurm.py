"""What Slurm granted the job that this process runs in, and how long that lasts."""

import os
import re
import subprocess
from dataclasses import dataclass
from functools import cache

from nican.base.units import MIB
from nican.errors import InputError

_SHAPES_A_STEP = re.compile(
    r"SLURM_(CPUS?_|DIST|EXACT|EXCLUSIVE|GPU|GRES|HINT|HOSTFILE|JOB_NUM_NODES|LABELIO|MEM_|NCORES"
    r"|NNODES|NPROCS|NSOCKETS|NTASKS|PTY_|REMOTE_CWD|STD|STEP|TASKS_|THREADS|TRES_|WORKING_DIR)"
    r"|SRUN_(CPUS_|ERROR|INPUT|OUTPUT)"
)
"""`srun` reads these as options. They describe the user's tasks, not ours."""
_LIVE_STATES = ("RUNNING", "CONFIGURING", "SUSPENDED")
_GRANT = re.compile(r"^ +Nodes=(\S+) CPU_IDs=([\d,-]+) Mem=(\d+) GRES=(.*)$", re.MULTILINE)
_GPUS = re.compile(r"\bgpu(?::[^:,(]+)?(?::|\(CNT:)(\d+)(?=\(|\)|,|$)")
"""Finds the 2 of "gpu:2(IDX:0-1)", "gpu:a100:2(IDX:0-1)" and "gpu(CNT:2)"."""


@dataclass(frozen=True)
class Grant:
    """The job's part of one node. Where Slurm does not say, there is no limit."""

    cpus: int | None = None
    """Hardware threads, including those that `threads_per_core` rules out."""
    threads_per_core: int | None = None
    memory_bytes: int | None = None
    component: int | None = None
    """Which part of a heterogeneous job the node belongs to."""
    gpus_to_request: int = 0
    """The cards that a step gets only if it asks for them. Most jobs' steps inherit them all."""
    gpu_type: str = ""


def job_id() -> str:
    """The name of this job alone. One task of an array has the whole array's SLURM_JOB_ID."""
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    task = os.environ.get("SLURM_ARRAY_TASK_ID")
    if array == os.environ["SLURM_JOB_ID"] and task:
        return f"{array}_{task}"
    return os.environ["SLURM_JOB_ID"]


def grants() -> dict[str, Grant]:
    """By node, in Slurm's order."""
    found: dict[str, Grant] = {}
    listing = _ask("scontrol", "--details", "show", "job", job_id())
    for record in re.split(r"^(?=JobId=)", listing, flags=re.MULTILINE):
        state = _field(record, r"^ +JobState=(\w+)")
        if state and state not in _LIVE_STATES:
            raise _not_live(f"that job is {state.lower()}")
        for nodes, grant in parse_grants(record):
            for node in _ask("scontrol", "show", "hostnames", nodes).split():
                found.setdefault(node, grant)
    return found or dict.fromkeys(_ask("scontrol", "show", "hostnames").split(), Grant())


def parse_grants(record: str) -> list[tuple[str, Grant]]:
    """From one job of `scontrol --details show job`: lists of nodes, such as "n[1-4]"."""
    threads_per_core = _field(record, r" ReqB:S:C:T=\S+:(\d+)\s")
    component = _field(record, r" HetJobOffset=(\d+)")
    per_task = re.search(r"^ +TresPerTask=\S*gpu(?::([^:=,\s]+)(?=[:=]\d))?", record, re.MULTILINE)
    inherited = re.search(r"^ +TresPer(Job|Node|Socket)=\S*gpu", record, re.MULTILINE)
    return [
        (
            nodes,
            Grant(
                cpus=_count_ranges(cpu_ids),
                threads_per_core=int(threads_per_core) if threads_per_core else None,
                memory_bytes=int(memory_mib) * MIB or None,
                component=int(component) if component else None,
                gpus_to_request=0 if inherited and not per_task else _count_gpus(resources),
                gpu_type=per_task[1] or "" if per_task else "",
            ),
        )
        for nodes, cpu_ids, memory_mib, resources in _GRANT.findall(record)
    ]


def usable_cpus(node: str, grant: Grant) -> int | None:
    """Under --hint=nomultithread a job is given whole cores, but asked for one thread of each."""
    if grant.cpus is None or grant.threads_per_core is None:
        return grant.cpus
    threads = _field(_ask("scontrol", "show", "node", node), r" ThreadsPerCore=(\d+)")
    return min(grant.cpus, grant.cpus * grant.threads_per_core // int(threads or 1))


def seconds_left() -> float | None:
    """Until the first component of the job ends. None if there is no limit."""
    times = _ask("squeue", "--noheader", "--format=%L", f"--jobs={job_id()}").split()
    return min((left for left in map(_seconds, times) if left is not None), default=None)


def has_ended() -> bool:
    """False also if Slurm does not answer, as the job may well go on."""
    try:
        states = _ask("squeue", "--noheader", "--format=%T", "--states=all", f"--jobs={job_id()}")
    except InputError as error:
        return "Invalid job id" in str(error)
    return any(state.isalpha() and state not in _LIVE_STATES for state in states.split())


@cache
def version() -> tuple[int, ...]:
    """Year and month, such as (24, 11)."""
    return tuple(map(int, re.findall(r"\d+", _ask("scontrol", "--version"))[:2]))


def shapes_a_step(variable: str) -> bool:
    return _SHAPES_A_STEP.match(variable) is not None


def _seconds(text: str) -> float | None:
    """From [DAYS-][HOURS:]MINUTES:SECONDS."""
    if text == "INVALID":  # The limit has passed, and the site's OverTimeLimit lets the job go on.
        return 1.0
    days, _, clock = text.rpartition("-")
    if not clock.replace(":", "").isdigit():  # UNLIMITED
        return None
    parts = [int(part) for part in reversed(clock.split(":"))]
    return int(days or 0) * 86400 + sum(part * 60**power for power, part in enumerate(parts))


def _count_ranges(ranges: str) -> int:
    """For example, 5 for "0-3,8"."""
    ends = [part.split("-") for part in ranges.split(",")]
    return sum(int(end[-1]) - int(end[0]) + 1 for end in ends)


def _count_gpus(resources: str) -> int:
    return sum(map(int, _GPUS.findall(resources.strip())))


def _field(text: str, pattern: str) -> str | None:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else None


def _ask(*command: str) -> str:
    # A user's own settings, such as SQUEUE_PARTITION, would filter the answer.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCONTROL_"))
    }
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _not_live(f"`{command[0]}` failed: {error}") from None
    if done.returncode:
        words = (
            done.stderr.strip().splitlines() or done.stdout.strip().splitlines() or ["no output"]
        )
        raise _not_live(f"`{command[0]}` failed: {words[-1]}")
    return done.stdout


def _not_live(why: str) -> InputError:
    return InputError(
        f"SLURM_JOB_ID is {os.environ['SLURM_JOB_ID']}, but {why.rstrip('.')}. Run inside a live "
        "allocation, or unset it."
    )

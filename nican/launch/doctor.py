"""Try what a run needs of a site, and say what to change."""

import os
import resource
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from nican.base.home import Home
from nican.base.limits import address_space_bytes
from nican.base.locks import Lock
from nican.base.units import GIB, count_of, show_bytes
from nican.errors import NicanError
from nican.launch import causes, trial
from nican.launch.ranks import Launch
from nican.launch.services import Services
from nican.launch.site import PYTHON, Site
from nican.protocol.replies import JobStatus, NodeStatus
from nican.protocol.work import Slot
from nican.runs.run_folder import RunFolder

_TRIAL_S = 60.0


class Finding(NamedTuple):
    check: str
    verdict: Literal["ok", "note", "fault"]
    found: str
    fix: str = ""


def examine(hostfile: Path | None) -> list[Finding]:
    home = Home.find()
    site = Site.find(hostfile)
    return [*_try_a_run(home, site), _blas(), _limits(), _shared_memory(), _surfaces()]


def _try_a_run(home: Home, site: Site) -> Iterator[Finding]:
    """Start a manager, monitors and ranks with the code that `nican run` uses."""
    check = "manager"
    try:
        with closing(Services(home, site)) as services:
            services.start()
            nodes = [node for node in services.wait_for_monitors() if node.alive]
            if not nodes:
                raise NicanError("No monitor reports to it. Start `nican monitor` on each node.")
            yield Finding("manager", "ok", _describe_nodes(nodes))
            check = "MPI"
            report = _start_ranks(home, site, nodes)
    except (NicanError, OSError) as error:
        yield Finding(check, "fault", str(error))
        return
    if report.misplaced:
        yield Finding("MPI", "fault", report.misplaced)
        return
    yield _judge_mpi(report)
    yield _judge_folders(report, home)
    if all(rank.sees_state for rank in report.ranks):
        yield _judge_locks(report)


def _describe_nodes(nodes: list[NodeStatus]) -> str:
    return (
        f"{count_of(len(nodes), 'node')} reached it, with "
        f"{count_of(sum(node.cores for node in nodes), 'core')}, "
        f"{show_bytes(sum(node.free_memory_bytes for node in nodes))} free and "
        f"{count_of(sum(node.gpus for node in nodes), 'GPU')}."
    )


def _start_ranks(home: Home, site: Site, nodes: list[NodeStatus]) -> trial.TrialReport:
    """Two ranks on the last node and one on each other, as a run's counts may be uneven too."""
    slots = tuple(Slot(node=node.name, host=node.host) for node in [nodes[-1], *reversed(nodes)])
    status = JobStatus(
        id="doctor",
        name="doctor",
        state="running",
        policy="",
        attempt=0,
        reason="",
        cores=len(nodes),
        ranks=len(slots),
        slots=slots,
    )
    program = [*PYTHON, "-m", trial.__name__, str(Path.cwd())]
    with (
        tempfile.TemporaryDirectory(dir=home.folder, ignore_cleanup_errors=True) as scratch,
        Lock(Path(scratch, trial.LOCK)).held(),
    ):
        launch = Launch(program, status, RunFolder(Path(scratch)), site, home)
        try:
            deadline = time.monotonic() + _TRIAL_S
            while launch.exit_code is None and time.monotonic() < deadline:
                time.sleep(0.02)
            return _read_report(launch)
        finally:
            launch.kill()


def _read_report(launch: Launch) -> trial.TrialReport:
    output = launch.output()
    for line in output.splitlines():
        if trial.MARK in line:
            with suppress(ValueError):
                return trial.TrialReport.model_validate_json(line.partition(trial.MARK)[2])
    if known := causes.known_cause(output):
        raise NicanError(f"The ranks did not start: {known}")
    if launch.exit_code is None:
        raise NicanError(
            f"The ranks did not meet within {_TRIAL_S:.0f} s. MPI needs every port between the "
            "nodes: look for a firewall, or for an interface that the other nodes cannot reach "
            "(FI_TCP_IFACE picks MPICH's)."
        )
    raise NicanError(f"The ranks ended with code {launch.exit_code}. {causes.cause(output)}")


def _judge_mpi(report: trial.TrialReport) -> Finding:
    found = (
        f"{len(report.ranks)} ranks made one world with {report.library}, and each ran where it "
        f"was placed ({_some(rank.node for rank in report.ranks)})."
    )
    on_node = Counter(rank.node for rank in report.ranks)
    if apart := [rank.node for rank in report.ranks if rank.sharing_memory < on_node[rank.node]]:
        fix = (
            f"But those on {apart[0]} share no memory, which is slower and takes more of it. The "
            "launcher did not tell MPI that they share a node. Under Slurm, try another "
            "SLURM_MPI_TYPE, or the bundled MPICH."
        )
        return Finding("MPI", "note", found, fix)
    return Finding("MPI", "ok", found)


def _judge_folders(report: trial.TrialReport, home: Home) -> Finding:
    if blind := [rank.node for rank in report.ranks if not rank.sees_state]:
        found = f"{home.folder} is not the same folder on {_some(blind)}."
        return Finding("folders", "fault", found, "Set NICAN_HOME to one that the nodes share.")
    if blind := [rank.node for rank in report.ranks if not rank.sees_working_folder]:
        found = f"{Path.cwd()} does not exist on {_some(blind)}."
        return Finding("folders", "fault", found, "Run from a folder that the nodes share.")
    return Finding("folders", "ok", "Every rank sees the state folder and this one.")


def _judge_locks(report: trial.TrialReport) -> Finding:
    """The doctor held the lock, so each rank should have found it busy."""
    instead = (
        "NICAN uses lock files instead. After a crash, a start on another node waits 8 s for them."
    )
    if nodes := [rank.node for rank in report.ranks if rank.flock == "unsupported"]:
        return Finding(
            "locks", "note", f"The state folder has no flock on {_some(nodes)}.", instead
        )
    if nodes := [rank.node for rank in report.ranks if rank.flock == "taken"]:
        found = f"A lock taken here in the state folder does not hold on {_some(nodes)}."
        return Finding("locks", "note", found, instead)
    return Finding("locks", "ok", "A lock in the state folder holds for every rank.")


def _some(nodes: Iterable[str]) -> str:
    names = sorted(set(nodes))
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return ", ".join(names[:4]) + more


def _blas() -> Finding:
    import numpy
    from threadpoolctl import threadpool_info

    libraries = [info for info in threadpool_info() if info["user_api"] == "blas"]
    if not libraries:
        found = f"NumPy {numpy.__version__} has no BLAS whose threads can be set."
        return Finding("BLAS", "note", found, "If it is slow, install NumPy from its wheel.")
    info = libraries[0]
    found = f"{info['internal_api']} {info['version']}, for {info.get('architecture', 'this CPU')}."
    if forced := [name for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE") if name in os.environ]:
        fix = f"Unset {' and '.join(forced)}, which can halve the speed."
        return Finding("BLAS", "note", found, fix)
    return Finding("BLAS", "ok", found)


def _limits() -> Finding:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if space := address_space_bytes():
        found = f"Each process may map only {show_bytes(space)}, so large tasks run leaner or fail."
        return Finding("limits", "note", found, "Run `ulimit -v unlimited`.")
    if 0 <= files < 4096:
        found = f"A manager can open {files} files, one for each rank and monitor."
        return Finding("limits", "note", found, "For more ranks, have `ulimit -Hn` raised.")
    return Finding("limits", "ok", "Address space and open files are enough.")


def _shared_memory() -> Finding:
    if not Path("/dev/shm").is_dir():
        return Finding("shared memory", "note", "There is no /dev/shm.")
    free = shutil.disk_usage("/dev/shm").free
    found = f"/dev/shm has {show_bytes(free)} free."
    if free < GIB:
        fix = "Ranks on one node share arrays there. In a container, raise --shm-size."
        return Finding("shared memory", "note", found, fix)
    return Finding("shared memory", "ok", found)


def _surfaces() -> Finding:
    missing = [] if shutil.which("gfortran") else ["gfortran"]
    missing += [] if find_spec("chempotpy") else ["NICAN's `surfaces` extra"]
    if missing:
        found = "Published surfaces cannot be compiled."
        return Finding("surfaces", "note", found, f"For them, install {' and '.join(missing)}.")
    return Finding("surfaces", "ok", "gfortran and chempotpy are here.")

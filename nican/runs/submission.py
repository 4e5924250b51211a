"""Turn the command line's jobs into checked runs, each with its folder."""

import glob
import os
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nican.base.submitted import recording
from nican.errors import InputError
from nican.protocol.policy_file import load_policy
from nican.protocol.requests import JobSpec
from nican.runs.job_file import JobFile, open_job
from nican.runs.run_folder import Identity, RunFolder
from nican.solver import Plan

MAX_JOBS = 256


@dataclass(frozen=True)
class RunRequest:
    """What the user asked of `nican run` or `nican plan`."""

    paths: Sequence[Path]
    settings: Sequence[str] = ()
    out: Path | None = None
    ranks: int | None = None
    threads: int | None = None
    policy: str | None = None
    hostfile: Path | None = None


@dataclass(frozen=True)
class Run:
    job: JobFile
    plan: Plan
    spec: JobSpec
    folder: RunFolder

    @property
    def identity(self) -> Identity:
        fingerprint = self.plan.fingerprint
        return Identity(solver=self.job.solver_name, fingerprint=fingerprint, job_id=self.spec.id)


def prepare(request: RunRequest, detailed: bool = False) -> list[Run]:
    """Check every job before any starts."""
    if len(request.paths) > MAX_JOBS:
        raise InputError(f"One command runs at most {MAX_JOBS} jobs. Split the list.")
    policy = load_policy(request.policy) if request.policy else None
    stems = Counter(path.stem for path in request.paths)
    runs: list[Run] = []
    for path in request.paths:
        if re.search("[\ud800-\udfff]", f"{path.absolute()}{request.out}{request.settings}"):
            raise InputError(f"A name in the command for {path} is not UTF-8 text. Rename it.")
        name = path.stem[:100] or "job"
        with recording() as inputs:
            job = _as_begun(open_job(path, request.settings), name, request)
            plan = job.solver.plan(job.source, detailed)
        job = replace(job, fingerprint=plan.fingerprint, inputs=inputs)
        spec = JobSpec(
            id=new_job_id(),
            name=name,
            program=job.solver_name,
            demand=plan.demand,
            ranks=request.ranks,
            threads=request.threads,
            policy=policy,
        )
        # An edited job gets a new folder, and the same job finds its old one and resumes.
        unique = f"{name}-{re.sub('[^0-9A-Za-z]', '', plan.fingerprint)[:8]}"
        if plan.subject:
            unique += f"-{zlib.crc32(plan.subject.encode()):08x}"
        folder = request.out or Path("nican-runs", unique)
        if request.out and len(request.paths) > 1:
            folder /= name if stems[path.stem] == 1 else unique
        if any(run.folder.path == folder for run in runs):
            raise InputError(f"{path} is given twice. Give each job once.")
        if plan.demand_in and folder.is_dir():
            spec = spec.model_copy(update={"demand": plan.demand_in(folder)})
        runs.append(Run(job, plan, spec, RunFolder(folder)))
    return runs


def _as_begun(job: JobFile, name: str, request: RunRequest) -> JobFile:
    """The job with the choices that an earlier release made, if that left a folder for it."""
    keys_to_resume = getattr(job.solver, "keys_to_resume", None)
    if keys_to_resume is None:
        return job
    is_chosen = request.out is not None
    if request.out and len(request.paths) == 1:
        folders = [request.out]
    else:
        parent = request.out or Path("nican-runs")
        folders = sorted(parent.glob(f"{glob.escape(name)}-{'[0-9a-f]' * 8}"))
        folders += [parent / name] if is_chosen else []
    keys = keys_to_resume(job.source, folders, is_chosen)
    return replace(job, source=replace(job.source, table=job.source.table | keys))


def new_job_id() -> str:
    return os.urandom(5).hex()

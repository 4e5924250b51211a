"""Read a job and its list, and refuse what could not run or would overwrite its own files."""

import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nican.base.config import suggest, validate
from nican.base.units import MIB
from nican.errors import InputError
from nican.solver import Source
from nican_commands import placeholders
from nican_commands.inputs import CORE_WORDS, Input, list_inputs
from nican_commands.job import CommandJob
from nican_commands.placeholders import fill

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_MPI_STAYS_HERE = {
    "HYDRA_RMK": "user",
    "HYDRA_LAUNCHER": "fork",
    "I_MPI_HYDRA_RMK": "user",
    "I_MPI_HYDRA_BOOTSTRAP": "fork",
    "OMPI_MCA_ras": "^slurm,tm",
    "PRTE_MCA_ras": "^slurm,pbs",
}
"""In an allocation, a command's `mpiexec` would spread over nodes that other commands hold."""


@dataclass(frozen=True)
class Command:
    """One task, ready to start."""

    arguments: list[str]
    folder: Path
    environment: dict[str, str]
    """What it gets beyond the rank's own."""
    stdin: Path | None
    stdout: Path | None
    creates: Path | None
    file: Path | None

    @property
    def reads(self) -> list[Path]:
        return list(dict.fromkeys(path for path in (self.file, self.stdin) if path))

    @property
    def writes(self) -> list[Path]:
        return list(dict.fromkeys(path for path in (self.stdout, self.creates) if path))


@dataclass(frozen=True)
class Batch:
    """A checked job with its list."""

    job: CommandJob
    home_folder: Path
    """The job file's folder."""
    inputs: list[Input]

    @cached_property
    def fingerprint(self) -> str:
        return self.job.fingerprint(self.home_folder)

    def memory_bytes(self, item: Input) -> int:
        """As stated, or 0."""
        if item.memory_bytes is not None:
            return item.memory_bytes
        return int((self.job.memory_mib or 0) * MIB)

    def command(self, item: Input, cores: int) -> Command:
        job = self.job
        ranks = job.ranks_on(cores)
        threads = str(max(1, cores // ranks))
        words = item.words(self.home_folder)
        words |= {"cores": str(cores), "ranks": str(ranks), "threads": threads}
        folder = self.home_folder / fill(job.folder, words)

        def path(template: str | None) -> Path | None:
            return folder / fill(template, words) if template else None

        arguments = [fill(word, words) for word in job.command]
        program = os.path.expanduser(arguments[0])  # noqa: PTH111 (Path would drop a "./".)
        arguments[0] = str(self.home_folder / program) if "/" in program else program
        environment = _MPI_STAYS_HERE | dict.fromkeys(_THREAD_VARIABLES, threads)
        environment |= {"PWD": str(folder)}
        environment |= {name: fill(text, words) for name, text in job.environment.items()}
        return Command(
            arguments=arguments,
            folder=folder,
            environment=environment,
            stdin=path(job.stdin),
            stdout=path(job.stdout),
            creates=path(job.creates),
            file=None if item.file is None else self.home_folder / item.file,
        )


def load(source: Source) -> Batch:
    job = validate(CommandJob, source.table, source.path, "commands")
    home_folder = source.path.parent.resolve()
    try:
        batch = Batch(job, home_folder, list_inputs(job, home_folder))
        _check_placeholders(batch)
        _check_program(batch)
        if job.stdout or job.creates:
            _check_outputs(batch)
    except InputError as error:
        raise InputError(f"{source.path}: {error}") from None
    return batch


def _check_placeholders(batch: Batch) -> None:
    job = batch.job
    own = set(batch.inputs[0].words(batch.home_folder))
    for item in batch.inputs:  # An estimate may be given for some tasks only.
        own -= {"memory_mib", "expected_s"} - item.row.keys()
    known = [*sorted(own), *CORE_WORDS]
    used = {name for template in job.templates for name in placeholders.names_in(template)}
    for name in sorted(used.difference(known)):
        raise InputError(
            f"nothing fills in {{{name}}}. {suggest(name, list(filter(None, known)))} For the "
            f"text itself, write {{{{{name}}}}}."
        )
    if len(batch.inputs) > 1 and used.isdisjoint(own):
        example = "{file}" if job.files else f"{{{next(iter(batch.inputs[0].values))}}}"
        raise InputError(f"every task would run the same command. Put {example} in it.")
    for script in placeholders.shell_scripts(job.command):
        for name in own.intersection(placeholders.names_in(script)):
            raise InputError(
                f"the shell would run {{{name}}} as code. Hand it over as an argument: "
                f"""command = ["sh", "-c", 'program "$1"', "sh", "{{{name}}}"]."""
            )


def _check_program(batch: Batch) -> None:
    if placeholders.names_in(batch.job.command[0]):
        return
    command = batch.command(batch.inputs[0], batch.job.cores)
    program = command.arguments[0]
    if shutil.which(program, path=command.environment.get("PATH")):
        return
    if "/" not in program:
        fix = "Load its module, or give its path."
        if (batch.home_folder / program).is_file():
            fix = f"For the file beside the job, write ./{program}."
        raise InputError(f"there is no program '{program}' on the PATH. {fix}")
    if Path(program).is_file():
        raise InputError(f"{program} may not be run. Use `chmod +x` on it.")
    raise InputError(f"there is no program {program}. Check its path.")


def _check_outputs(batch: Batch) -> None:
    commands = ((item, batch.command(item, batch.job.cores)) for item in batch.inputs)
    writers: dict[str, Input] = {}
    read: set[str] = set()
    for item, command in commands:
        read.update(map(os.path.normpath, command.reads))
        for path in map(os.path.normpath, command.writes):
            if path != os.devnull and writers.setdefault(path, item) is not item:
                raise InputError(
                    f"'{writers[path].name}' and '{item.name}' would both write {path}. Put a "
                    "placeholder that tells them apart in its name, or in folder."
                )
    patterns = [os.path.normpath(batch.home_folder / pattern) for pattern in batch.job.files]
    patterns = [pattern for pattern in patterns if "*" in pattern]
    for path, item in writers.items():
        if path in read or any(map(Path(path).match, patterns)):
            raise InputError(
                f"'{item.name}' would write {path}, which counts as one of the job's inputs. Give "
                "the outputs another ending, or another folder."
            )

"""The keys of a `[commands]` job, checked."""

import hashlib
import json
import re
import shlex
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from nican.base.config import Settings

MemoryMib = Annotated[float, Field(ge=0, le=1e12)]
Count = Annotated[int, Field(ge=1, le=16_384)]
Template = Annotated[str, Field(min_length=1)]

_MPI_LAUNCHERS = ("mpiexec", "mpirun")
_SHELL_OPERATOR = re.compile(r"\d?[<>].*|&>.*|[|&;]+")


class CommandJob(Settings):
    command: Annotated[tuple[str, ...], Field(min_length=1, max_length=10_000)]
    """The program and its arguments. Text is split into words before any value is put in."""
    files: tuple[Template, ...] = ()
    """Paths or patterns, such as "conformers/*.xyz"."""
    values: Any = None
    """A list of values or of tables, or the name of a file that holds them."""
    cores: Count = 1
    ranks: Count | None = None
    """The MPI ranks that the command starts. They divide its cores."""
    memory_mib: MemoryMib | None = None
    time_limit_s: Annotated[float, Field(gt=0, le=1e9)] | None = None
    retries: Annotated[int, Field(ge=0, le=100)] = 1
    folder: Template = "."
    stdin: Template | None = None
    stdout: Template | None = None
    creates: Template | None = None
    environment: dict[str, str] = Field(default={}, max_length=1000)

    @field_validator("command", mode="before")
    @classmethod
    def _split_into_words(cls, command: Any) -> Any:
        if isinstance(command, list):
            return [_as_text(word) for word in command]
        if not isinstance(command, str):
            return command
        try:
            words = shlex.split(command)
            with_quotes = shlex.split(command, posix=False)
        except ValueError as error:
            raise ValueError(f"{error}. Close each quote, or give a list of words.") from None
        for word in with_quotes:
            if _SHELL_OPERATOR.fullmatch(word):
                raise ValueError(
                    f"'{word}' needs a shell, and commands run without one. Use the keys stdin "
                    "and stdout, or put the steps in a script."
                )
        return words

    @field_validator("files", mode="before")
    @classmethod
    def _one_pattern_is_a_list(cls, files: Any) -> Any:
        return [files] if isinstance(files, str) else files

    @field_validator("environment", mode="before")
    @classmethod
    def _variables_are_text(cls, variables: Any) -> Any:
        if not isinstance(variables, dict):
            return variables
        for name in variables:
            if not name or "=" in name or "\0" in name:
                raise ValueError(f"{name!r} cannot name a variable. Rename it.")
        return {name: _as_text(value) for name, value in variables.items()}

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.ranks and self.ranks > self.cores:
            raise ValueError(f"{self.ranks} ranks need as many cores. Set cores = {self.ranks}.")
        if any("\0" in text for text in (*self.templates, *self.files)):
            raise ValueError("a command cannot be given a null character. Remove it.")
        return self

    @property
    def templates(self) -> list[str]:
        """Every text that may have placeholders."""
        paths = (self.folder, self.stdin, self.stdout, self.creates)
        return [*self.command, *filter(None, paths), *self.environment.values()]

    def ranks_on(self, cores: int) -> int:
        """Unless the job says otherwise, `mpiexec` starts a rank on each core."""
        if self.ranks:
            return self.ranks
        return cores if PurePath(self.command[0]).name.startswith(_MPI_LAUNCHERS) else 1

    def fingerprint(self, home_folder: Path) -> str:
        """Of all that decides what a command does. The list and the limits may change freely."""
        free = {"files", "values", "cores", "ranks", "memory_mib", "time_limit_s", "retries"}
        return digest([str(home_folder), self.model_dump(exclude=free | {"creates"})])


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def value_as_text(value: Any) -> str | None:
    """A TOML value as one argument, or None for a list, table or date."""
    text = _as_text(value)
    return text if isinstance(text, str) else None


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]

"""Find the solver for a user's file, and apply `--set` to its table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nican.base.config import parse_toml, read_toml, suggest
from nican.base.files import format_suffix
from nican.base.plugins import offered
from nican.errors import InputError
from nican.solver import Solver, Source


@dataclass(frozen=True)
class JobFile:
    solver_name: str
    source: Source

    @property
    def solver(self) -> Solver:
        return load_solver(self.solver_name)


def load_solver(name: str) -> Solver:
    solvers = offered("solvers")
    if name not in solvers:
        raise InputError(f"The solver '{name}' is not installed. Install its package.")
    return solvers[name].load()


def open_job(path: Path, settings: Sequence[str] = ()) -> JobFile:
    solvers, inputs = offered("solvers"), offered("inputs")
    suffix = format_suffix(path).removeprefix(".")
    table: dict[str, Any] = {}
    if suffix == "toml":
        name, table = _top_table(path, list(solvers))
    elif suffix in inputs:
        name = next(name for name, point in solvers.items() if point.value == inputs[suffix].value)
    else:
        endings = ", ".join(f".{ending}" for ending in ["toml", *inputs])
        raise InputError(f"{path} is no kind of job that NICAN knows. It runs {endings} files.")
    for setting in settings:
        _apply(setting, table, name, list(solvers))
    return JobFile(name, Source(path.absolute(), table))


def _top_table(path: Path, solvers: list[str]) -> tuple[str, dict[str, Any]]:
    document = read_toml(path)
    expected = " or ".join(f"[{name}]" for name in solvers)
    for key, value in document.items():
        if not isinstance(value, dict):
            raise InputError(f"{path}: '{key}' stands outside a table. Put it under {expected}.")
        if key.lower() not in solvers:
            raise InputError(
                f"{path}: unknown table [{key}]. {suggest(key, solvers)} A table inside the job "
                f"starts with its solver's name, as in [{solvers[0]}.{key}]."
            )
    if len(document) != 1:
        raise InputError(f"{path} has {len(document)} top tables. Give it one: {expected}.")
    [(name, table)] = document.items()
    return name.lower(), table


def _apply(setting: str, table: dict[str, Any], solver: str, solvers: list[str]) -> None:
    key, equals, text = setting.partition("=")
    keys = [part.strip() for part in key.split(".")]
    if not equals or not all(keys):
        raise InputError(f"--set {setting}: write KEY=VALUE, such as --set basis=sto-3g.")
    # A solver's name in front aims the setting at that solver's jobs alone.
    if len(keys) > 1 and keys[0].lower() in solvers and keys.pop(0).lower() != solver:
        return
    try:
        value = parse_toml(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text.strip()
    for part in keys[:-1]:
        table = table.setdefault(_as_spelt(part, table), {})
        if not isinstance(table, dict):
            raise InputError(f"--set {setting}: '{part}' is a value, not a table. Set it whole.")
    table[_as_spelt(keys[-1], table)] = value


def _as_spelt(key: str, table: dict[str, Any]) -> str:
    return key if key in table else next((k for k in table if k.lower() == key.lower()), key)

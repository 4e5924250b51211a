"""Find the solver for a user's file, and apply `--set` to its table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nican.base.config import differs_by_case_alone, parse_toml, read_toml, suggest
from nican.base.files import format_suffix
from nican.base.plugins import offered
from nican.base.submitted import Inputs
from nican.errors import ChangedInput, InputError
from nican.solver import Solver, Source

_KEY = r"""\s*(?:"[^"]+"\s*|'[^']+'\s*|[^\s."'=][^.=]*)"""
_SETTING = re.compile(rf"(?P<keys>{_KEY}(?:\.{_KEY})*)=(?P<value>.*)", re.DOTALL)


@dataclass(frozen=True)
class JobFile:
    solver_name: str
    source: Source
    fingerprint: str = ""
    """That of its plan, once it has been checked."""
    inputs: Inputs = field(default_factory=dict, repr=False)
    """What was read to check it."""

    @property
    def solver(self) -> Solver:
        return load_solver(self.solver_name)

    def confirm_unchanged(self) -> None:
        if self.solver.plan(self.source, False).fingerprint != self.fingerprint:
            raise ChangedInput(f"A file that {self.source.path.name} uses")


def load_solver(name: str) -> Solver:
    solvers = offered("solvers")
    if name not in solvers:
        raise InputError(f"The solver '{name}' is not installed. Install its package.")
    solver = solvers[name].load()
    functions = [function for function in vars(Solver) if not function.startswith("_")]
    if missing := [function for function in functions if not hasattr(solver, function)]:
        raise InputError(
            f"The solver '{name}' lacks {' and '.join(missing)}. Its module {solvers[name].value} "
            "must define every function of nican.solver.Solver."
        )
    return solver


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
    if settings:
        load_solver(name)  # That defines its tables, which say where letter case counts.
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
    """Write the key into the table as it was typed, so that it meets the rules of the file."""
    keys, value = _parse(setting)
    # A solver's name in front aims the setting at that solver's jobs alone.
    if len(keys) > 1 and keys[0].lower() in solvers and keys.pop(0).lower() != solver:
        return
    for key in keys[:-1]:
        inner = table.get(_as_in(table, key), {})
        if not isinstance(inner, dict):
            raise InputError(f"--set {setting}: '{key}' is a value, not a table. Set it whole.")
        _replace(table, key, inner)
        table = inner
    _replace(table, keys[-1], value)


def _parse(setting: str) -> tuple[list[str], Any]:
    match = _SETTING.fullmatch(setting)
    if match is None:
        raise InputError(f"--set {setting}: write KEY=VALUE, such as --set basis=sto-3g.")
    keys = [_unquoted(part.strip()) for part in re.findall(_KEY, match["keys"])]
    try:
        [value] = parse_toml(f"value = {match['value']}").values()
    except (ValueError, RecursionError):
        value = match["value"].strip()
    return keys, value


def _unquoted(key: str) -> str:
    return key[1:-1] if key[0] in "\"'" else key


def _replace(table: dict[str, Any], key: str, value: Any) -> None:
    """The key keeps its place, since the order of a table can count."""
    old = _as_in(table, key)
    entries = {key if name == old else name: entry for name, entry in table.items()}
    table.clear()
    table.update(entries | {key: value})


def _as_in(table: dict[str, Any], key: str) -> str:
    """How `table` spells this key."""
    if key in table or differs_by_case_alone(key):
        return key
    return next((name for name in table if name.lower() == key.lower()), key)

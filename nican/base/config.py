"""Turn users' TOML files into checked settings, with errors that name the key and the fix."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from nican.base.files import read_text
from nican.base.units import MIB
from nican.errors import InputError

MAX_TOML_BYTES = 16 * MIB
_SHOWN_FAULTS = 5

# Strings and comments match first, so that only a bare number such as 1.5D-3 is rewritten.
_FORTRAN_EXPONENT = re.compile(
    r""""(?:\\.|[^"\\\n])*"|'[^'\n]*'|#.*|(?<![\w.])(\d+(?:\.\d+)?)\.?[dD](?=[+-]?\d+\b)"""
)


class Settings(BaseModel):
    """A table of a user's file. Keys and listed choices may be in any letter case."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _match_spelling(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        fields = cls.model_fields
        known = {name.lower(): name for name in fields}
        matched = {}
        for key, value in table.items():
            name = key if key in fields else known.get(key.lower())
            if name is None:
                raise ValueError(f"unknown key '{key}'. {cls._suggest_key(key)}")
            twins = [each for each in fields if each.lower() == key.lower()]
            if key not in fields and len(twins) > 1:
                raise ValueError(f"'{key}' is ambiguous. Write {' or '.join(twins)}.")
            if name in matched:
                raise ValueError(f"'{name}' is given twice, in different letter case. Keep one.")
            if isinstance(value, str):
                value = _choices(fields[name].annotation).get(value.lower(), value)
            matched[name] = value
        return matched

    @classmethod
    def _suggest_key(cls, key: str) -> str:
        for name, field in cls.model_fields.items():
            for kind in (field.annotation, *get_args(field.annotation)):
                inner = getattr(kind, "model_fields", {})
                if (
                    key.lower() in map(str.lower, inner)
                    and get_origin(field.annotation) is not dict
                ):
                    return f"Did you mean '{name}.{key}'?"
        return suggest(key, list(cls.model_fields))


def differs_by_case_alone(key: str) -> bool:
    """Whether some table has two such keys, as TDWP's grid has k_max and K_max."""
    tables = [Settings]
    for table in tables:
        tables += table.__subclasses__()
    return any(
        [name.lower() for name in table.model_fields].count(key.lower()) > 1 for table in tables
    )


def _choices(annotation: Any) -> dict[str, str]:
    if get_origin(annotation) is Literal:
        return {c.lower(): c for c in get_args(annotation) if isinstance(c, str)}
    return {k: v for part in get_args(annotation) for k, v in _choices(part).items()}


def suggest(word: str, known: list[str]) -> str:
    """A sentence that offers the nearest known word, or lists them all."""
    lowered = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), lowered, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean '{lowered[nearest[0]]}'?"
    return f"Choose from: {', '.join(known)}."


def parse_toml(text: str) -> dict[str, Any]:
    return tomllib.loads(_FORTRAN_EXPONENT.sub(lambda m: f"{m[1]}e" if m[1] else m[0], text))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path, MAX_TOML_BYTES))
    except ValueError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, true and false are "
            "in lower case, and a number needs a digit on each side of its decimal point."
        ) from None
    except RecursionError:
        raise InputError(f"{path} nests its lists or tables too deeply. Flatten them.") from None


def as_in_a_file(value: Any) -> Any:
    """A Python caller's arguments as TOML would give them: lists for arrays, text for paths."""
    if isinstance(value, Mapping):
        return {str(key): as_in_a_file(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_in_a_file(entry) for entry in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's arrays and numbers


Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], table: Any, path: Path | str, under: str = "") -> Model:
    """Check `table`, found at the key `under` of the file `path`, against `model`."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        faults = [_explain(fault, path, under) for fault in error.errors()[:_SHOWN_FAULTS]]
        raise InputError("\n".join(faults)) from None


def _explain(fault: Any, path: Path | str, under: str) -> str:
    key = under + "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in fault["loc"])
    if fault["type"] == "value_error":
        reason = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        reason = "this key is missing. Add it."
    elif fault["type"] == "too_long":
        reason = f"this has over the limit of {fault['ctx']['max_length']:,} entries. Give fewer."
    else:
        shown = str(fault["input"])[:60]
        is_number = isinstance(fault["input"], int | float)
        reason = f"{fault['msg']}, not {shown if is_number else repr(shown)}."
    unknown = re.match(r"unknown key '(.*?)'", reason)
    names = [unknown[1]] if unknown else [p for p in fault["loc"] if isinstance(p, str)]
    where = [f"{path}{_line_of(path, names[-1]) if names else ''}", key.lstrip("."), reason]
    return ": ".join(filter(None, where))


def _line_of(path: Path | str, key: str) -> str:
    """', line N' where just one line of the file sets `key`; tomllib keeps no positions."""
    if not isinstance(path, Path) or path.suffix.lower() != ".toml" or not path.is_file():
        return ""
    sets_key = re.compile(rf"^[^#]*?(?<![\w-]){re.escape(key)}\s*[=\]]", re.IGNORECASE)
    lines = [n for n, line in enumerate(read_text(path).split("\n"), 1) if sets_key.match(line)]
    return f", line {lines[0]}" if len(lines) == 1 else ""

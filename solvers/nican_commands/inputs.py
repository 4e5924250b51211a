"""The list that a command runs over: each file, each value, or every pair of the two."""

import csv
import glob
import io
import json
import math
import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from nican.base.files import read_text
from nican.base.submitted import as_submitted
from nican.base.units import MIB
from nican.errors import InputError
from nican_commands.job import CommandJob, digest, value_as_text

MAX_TASKS = 1_000_000
FILE_WORDS = ("file", "name", "stem", "parent")
CORE_WORDS = ("cores", "ranks", "threads")
_ESTIMATES = ("memory_mib", "expected_s")
"""Columns that tell the manager about a task. A change in them repeats no task."""
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_MAX_VALUE_BYTES = 128 * 1024 - 1
"""Linux's limit on one argument."""

Row = dict[str, str]


class Input(NamedTuple):
    """What sets one task apart from the others."""

    file: str | None
    """As the job's pattern found it: relative to the job file, or absolute."""
    row: Row

    @property
    def values(self) -> Row:
        return {name: text for name, text in self.row.items() if name not in _ESTIMATES}

    @property
    def key(self) -> str:
        """Names the task's record and log."""
        return digest([self.file, self.values])

    @property
    def name(self) -> str:
        values = self.values
        parts = [text if key == "value" else f"{key}={text}" for key, text in values.items()]
        return " ".join(parts if self.file is None else [self.file, *parts]) or "command"

    @property
    def memory_bytes(self) -> int | None:
        text = self.row.get("memory_mib")
        return int(float(text) * MIB) if text else None

    @property
    def expected_s(self) -> float | None:
        text = self.row.get("expected_s")
        return float(text) if text else None

    def words(self, home_folder: Path) -> Row:
        """The text of its placeholders. A file's path is absolute, so it is never an option."""
        words = dict(self.row)
        if "value" in words:
            words[""] = words["value"]
        if self.file is not None:
            path = home_folder / self.file
            words |= {"": str(path), "file": str(path), "parent": str(path.parent)}
            words |= {"name": path.name, "stem": path.stem}
        return words


def list_inputs(job: CommandJob, home_folder: Path) -> list[Input]:
    files: list[str | None] = [*_find_files(job.files, home_folder)] or [None]
    rows = [{}] if job.values is None else _checked(_rows(job.values, home_folder), bool(job.files))
    if len(files) * len(rows) > MAX_TASKS:
        raise InputError(f"A job runs up to {MAX_TASKS:,} commands. Split the list.")
    return [Input(file, row) for file in files for row in rows]


def _find_files(patterns: tuple[str, ...], home_folder: Path) -> list[str]:
    files: dict[str, None] = {}
    for pattern in map(os.path.expanduser, patterns):
        # Files that appear or go while the job waits or runs do not change its list.
        listed = as_submitted(f"files {pattern}", partial(_match, pattern, home_folder))
        matches = json.loads(listed)
        if not matches:
            raise InputError(
                f"files: nothing matches '{pattern}'. Paths count from {home_folder}, the job "
                "file's folder."
            )
        files |= dict.fromkeys(str(Path(match)) for match in matches)
    for file in files:
        if re.search("[\ud800-\udfff]", file):
            raise InputError(f"files: the name {file!a} is not UTF-8 text. Rename the file.")
    return list(files)


def _match(pattern: str, home_folder: Path) -> str:
    """The paths, as a JSON list."""
    if (home_folder / pattern).exists():  # A name may hold [ and ].
        return json.dumps([pattern])
    # Path.glob takes no absolute pattern, and would match hidden files.
    found = glob.iglob(pattern, root_dir=home_folder, recursive=True)  # noqa: PTH207
    return json.dumps(sorted(islice(found, MAX_TASKS + 1)))


def _rows(values: Any, home_folder: Path) -> Iterator[dict[str, Any]]:
    if isinstance(values, list):
        return (value if isinstance(value, dict) else {"value": value} for value in values)
    if not isinstance(values, str):
        raise InputError('values: give a list, such as [1, 2, 3], or a file, such as "runs.csv".')
    path = home_folder / values
    if path.suffix.lower() in _SEPARATORS:
        return _read_table(path)
    lines = (line.strip() for line in read_text(path).split("\n"))
    return ({"value": line} for line in lines if line)


def _read_table(path: Path) -> Iterator[Row]:
    separator = _SEPARATORS[path.suffix.lower()]
    reader = csv.reader(io.StringIO(read_text(path)), delimiter=separator, skipinitialspace=True)
    header: list[str] = []
    try:
        for line in reader:
            cells = [cell.strip() for cell in line]
            if not any(cells):
                continue
            if not header:
                header = cells
                names = list(filter(None, header))
                if len(set(names)) < len(names):
                    raise InputError(f"{path} has two columns of one name. Rename one.")
            elif len(cells) == len(header):
                # A spreadsheet may add empty columns.
                yield {name: cell for name, cell in zip(header, cells, strict=True) if name or cell}
            else:
                raise InputError(
                    f"{path}, line {reader.line_num}, has {len(cells)} cells under "
                    f"{len(header)} names. Put quotes round a value that has a comma."
                )
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}, is not CSV: {error}.") from None


def _checked(tables: Iterator[dict[str, Any]], with_files: bool) -> list[Row]:
    rows: list[Row] = []
    numbers: dict[frozenset[tuple[str, str]], int] = {}
    for number, table in enumerate(islice(tables, MAX_TASKS + 1), 1):
        row = {name.lower(): _cell(number, name, value) for name, value in table.items()}
        if len(row) < len(table):
            raise InputError(f"values[{number}] has one name in two letter cases. Rename one.")
        values = Input(None, row).values
        if not rows:
            _check_names(list(row), with_files)
        elif values.keys() != Input(None, rows[0]).values.keys():
            raise InputError(
                f"values[{number}] has {', '.join(row) or 'no keys'}, but the first has "
                f"{', '.join(rows[0])}. Give each the same keys."
            )
        first = numbers.setdefault(frozenset(values.items()), number)
        if first != number:
            raise InputError(
                f"values[{number}] repeats values[{first}] ({Input(None, row).name[:80]}). Remove "
                "it or, to run it twice, add a column that tells the two apart."
            )
        rows.append(row)
    if not rows:
        raise InputError("values: the list is empty. Give at least one value.")
    return rows


def _cell(number: int, name: str, value: Any) -> str:
    text = value_as_text(value)
    if text is None or "\0" in text or len(text.encode()) > _MAX_VALUE_BYTES:
        raise InputError(
            f"values[{number}]: {str(value)[:40]!r} cannot be one argument. Give a number, or "
            "text of under 128 KiB without null characters."
        )
    if name.lower() in _ESTIMATES and text:
        try:
            estimate = float(text)
        except ValueError:
            estimate = math.nan
        if not 0 <= estimate <= 1e12:
            raise InputError(f"values[{number}]: {name} is {text[:40]!r}. Give a number from 0 up.")
    return text


def _check_names(names: list[str], with_files: bool) -> None:
    for name in names:
        if name in CORE_WORDS or (with_files and name in FILE_WORDS):
            raise InputError(f"values: NICAN itself fills in {{{name}}}. Rename that column.")
        if not re.fullmatch(r"[^\W\d][\w-]*", name):
            raise InputError(
                f"values: {name[:40]!r} cannot name a placeholder. Use letters, digits and _, "
                "starting with a letter. A table has the names on its first line, with commas "
                "between them in a .csv file and tabs in a .tsv file."
            )

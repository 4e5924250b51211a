"""The syntax of GAMESS input: groups from $NAME to $END, holding keywords or lines."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from nican_fmo.formats.words import quoted, real, refuse, whole
from nican_fmo.model.limits import MAX_ATOMS

MAX_VALUES = 10 * MAX_ATOMS
"""In one group. Without a limit, a repeat count or an index could ask for any amount of memory."""

_MARK = re.compile(r"(?<![^\s,.\d])\$([A-Za-z][\w-]*)")
_KEYWORD = re.compile(r"(?<![^\s,])([A-Za-z]\w*)\s*(?:\(\s*(\d{1,9})\s*\)\s*)?=")


@dataclass
class InputGroup:
    path: Path
    name: str
    start: int
    lines: list[tuple[int, str]] = field(default_factory=list)
    """Numbered, without comments."""

    def rows(self) -> list[tuple[int, list[str]]]:
        """The words of each line that has any. A semicolon also ends a line."""
        parts = ((n, part) for n, line in self.lines for part in line.split(";"))
        return [(n, words) for n, part in parts if (words := part.replace(",", " ").split())]

    def refuse(self, fault: str, line: int | None = None) -> NoReturn:
        refuse(self.path, line or self.start, f"${self.name} {fault}")


@dataclass
class Keyword:
    group: InputGroup
    name: str
    line: int
    values: dict[int, str] = field(default_factory=dict)
    """In capitals, by their place in the array, counting from 0."""

    def refuse(self, fault: str) -> NoReturn:
        self.group.refuse(f"{self.name}{fault}", self.line)

    def word(self) -> str:
        """A scalar, or an array's entry for the first layer."""
        if 0 not in self.values:
            self.refuse(" has no first value. Give one after the equals sign.")
        return self.values[0]

    def integers(self) -> dict[int, int]:
        return {place: self._integer(word) for place, word in self.values.items()}

    def reals(self) -> dict[int, float]:
        return {place: self._real(word) for place, word in self.values.items()}

    def integer(self) -> int:
        return self._integer(self._only())

    def real(self) -> float:
        return self._real(self._only())

    def flag(self) -> bool:
        letter = self._only().strip(".")[:1]
        if letter not in ("T", "F"):
            self.refuse(f" must be .TRUE. or .FALSE., not {quoted(self.word())}.")
        return letter == "T"

    def _only(self) -> str:
        if len(self.values) > 1:
            self.refuse(f" takes one value, not {quoted(','.join(self.values.values()))}.")
        return self.word()

    def _integer(self, word: str) -> int:
        if (value := whole(word)) is None:
            self.refuse(f" needs a whole number, not {quoted(word)}.")
        return value

    def _real(self, word: str) -> float:
        if (value := real(word)) is None:
            self.refuse(f" needs a number, not {quoted(word)}.")
        return value


def read_groups(
    path: Path, text: str, in_any_column: bool = False
) -> tuple[dict[str, InputGroup], dict[str, int]]:
    """The groups, and the lines of those that GAMESS skips, as their $ is not in column 2.

    Text between groups is a comment, and a group that comes again goes on.
    """
    skipped: dict[str, int] = {}
    groups: dict[str, InputGroup] = {}
    current: InputGroup | None = None
    title_line = 0
    for number, line in enumerate(text.split("\n"), 1):
        if number == title_line and not line.strip().upper().startswith("$END"):
            continue
        before, *pieces = _MARK.split(line.partition("!")[0])
        if current:
            current.lines.append((number, before))
        for place, (name, after) in enumerate(zip(pieces[::2], pieces[1::2], strict=True)):
            if current is None and before.strip():
                break
            is_in_column_2 = place == 0 and len(before) == 1
            if current is None and not is_in_column_2 and not in_any_column:
                if name.upper() != "END":
                    skipped.setdefault(name.upper(), number)
                break
            if name.upper() == "END":
                current = None
            elif current:
                current.refuse(f"has no $END before ${name.upper()} in line {number}. Add one.")
            else:
                current = groups.setdefault(name.upper(), InputGroup(path, name.upper(), number))
                current.lines.append((number, after))
                title_line = number + 1 if current.name == "DATA" else 0
            before = after
    if current:
        current.refuse("has no $END. Add one.")
    return groups, skipped


def read_keywords(group: InputGroup) -> dict[str, Keyword]:
    keywords: dict[str, Keyword] = {}
    current: Keyword | None = None
    place = count = 0

    def take(number: int, text: str) -> None:
        nonlocal place, count
        for word in text.replace(",", " ").upper().split():
            if current is None or "=" in word:
                group.refuse(f"expects KEYWORD=value, not {quoted(word)}.", number)
            repeat = re.fullmatch(r"(\d{1,9})\*(.+)", word)
            times, word = (int(repeat[1]), repeat[2]) if repeat else (1, word)
            count += times
            if max(count, place + times) > MAX_VALUES:
                current.refuse(f" passes the limit of {MAX_VALUES:,} values.")
            for _ in range(times):
                if current.values.setdefault(place, word) != word:
                    current.refuse(f" is set to another value in line {number}. Keep one.")
                place += 1

    for number, line in group.lines:
        before, *pieces = _KEYWORD.split(line)
        take(number, before)
        for name, index, after in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
            current = keywords.setdefault(name.upper(), Keyword(group, name.upper(), number))
            place = int(index or 1) - 1
            if place < 0:
                current.refuse("(0) is not an element. Arrays count from 1.")
            take(number, after)
    return keywords

"""Lists as people write them: "1-9, 12", or the first few and a count of the rest."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from nican_fmo.model.limits import MAX_ATOMS

_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")


def parse_ranges(text: str) -> list[int]:
    numbers: list[int] = []
    for word in "-".join(part.strip() for part in text.split("-")).replace(",", " ").split():
        match = _RANGE.fullmatch(word)
        if not match or (last := int(match[2] or match[1])) < int(match[1]):
            raise ValueError(f"'{word[:20]}' is neither a number nor a rising range such as 1-9.")
        if len(numbers) + last - int(match[1]) >= MAX_ATOMS:
            raise ValueError(f"'{word}' passes the limit of {MAX_ATOMS:,} atoms.")
        numbers += range(int(match[1]), last + 1)
    return numbers


def show_ranges(numbers: Iterable[int], most: int = 6) -> str:
    runs = []
    for _, run in groupby(enumerate(numbers), lambda item: item[1] - item[0]):
        first, *rest = (number for _, number in run)
        runs.append(f"{first}-{rest[-1]}" if rest else f"{first}")
    return ", ".join(runs[:most] + ["..."] * (len(runs) > most))


def some(items: Sequence[str], most: int = 8, separator: str = ", ") -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more

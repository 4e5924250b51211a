"""What a command shows, apart from how: the terminal and the HTML report draw the same views."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


View = Table | str
"""A table, or a paragraph of plain text."""


def is_number(cell: str) -> bool:
    """With or without a short unit; an empty cell or a dash counts too."""
    return bool(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?( ?\S{1,3})?|-?", cell))


def csv_text(text: str) -> str:
    """Keep a user's text from being run as a formula by a spreadsheet."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text

"""Draw views in a terminal, or print a result as JSON."""

import json
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from nican.base.views import Table, View, is_number

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str) -> str:
    """A user's text must not be able to steer the terminal."""
    return _CONTROL.sub("?", text)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_error(text: str, exit_code: int, said: bool = False) -> None:
    if not said:
        print(plain(text), file=sys.stderr, flush=True)
    if "--json" in sys.argv:
        print_json({"error": text, "exit_code": exit_code})


def print_views(views: Iterable[View]) -> None:
    out = console()
    if not out.is_terminal:
        out.width = max(out.width, 120)
    for view in views:
        out.print(draw(view), soft_wrap=isinstance(view, str) and not out.is_terminal)


def draw(view: View) -> "RenderableType":
    from rich import box
    from rich.console import Group
    from rich.table import Table as RichTable
    from rich.text import Text

    if not isinstance(view, Table):
        return Text(plain(view))
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for position, name in enumerate(view.columns):
        numeric = all(is_number(row[position]) for row in view.rows)
        table.add_column(Text(plain(name)), justify="right" if numeric else "left", overflow="fold")
    for row in view.rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    return Group(Text(), Text(plain(view.title), style="bold"), table)

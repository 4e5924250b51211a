"""`nican status`."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from nican.cli import options

if TYPE_CHECKING:
    from nican.base.views import View
    from nican.transport.channel import Channel

_REDRAW_S, _LOG_S = 0.5, 10.0


@click.command()
@click.option("--watch", is_flag=True, help="Keep the view up to date, until Ctrl-C.")
@options.allocation
@options.as_json
def status(watch: bool, allocation: str | None, as_json: bool) -> None:
    """Show nodes, jobs, running tasks, and why tasks wait."""
    from nican.base.home import Home
    from nican.cli.render import print_json, print_views
    from nican.cli.status_views import show_status
    from nican.transport.channel import Channel

    if watch and as_json:
        raise click.UsageError("--json prints one object. Drop --watch, or --json.")
    home = Home.find(allocation)
    with Channel(home) if watch else Channel.to_running(home) as channel:
        if watch:
            with suppress(KeyboardInterrupt):
                (_redraw if sys.stdout.isatty() else _log)(channel)
        elif as_json:
            print_json(channel.status().model_dump(exclude={"type", "node_count"}))
        else:
            print_views(show_status(channel.status()))


def _redraw(channel: Channel) -> None:
    from rich.console import Group
    from rich.live import Live

    from nican.cli.render import console, draw
    from nican.cli.status_views import show_status
    from nican.errors import ManagerAway

    with Live(console=console(), auto_refresh=False, screen=True) as live:
        while True:
            views: list[View]
            try:
                views = show_status(channel.status(timeout_s=1))
            except ManagerAway as away:
                views = [str(away)]
            live.update(Group(*map(draw, views)), refresh=True)
            time.sleep(_REDRAW_S)


def _log(channel: Channel) -> None:
    from nican.cli.render import plain
    from nican.cli.status_views import status_lines
    from nican.errors import ManagerAway

    before: list[str] = []
    while True:
        try:
            lines = status_lines(channel.status(timeout_s=1))
        except ManagerAway as away:
            lines = [str(away)]
        for line in lines:
            if line not in before:
                print(time.strftime("%H:%M:%S"), plain(line), flush=True)
        before = lines
        time.sleep(_LOG_S)

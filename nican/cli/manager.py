"""`nican manager`, and the commands that steer one: `cancel` and `drain`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

from nican.cli import options

if TYPE_CHECKING:
    from pydantic import BaseModel


@click.group()
def manager() -> None:
    """Start, stop or reload the manager."""


@manager.command()
@options.policy
@click.option(
    "--listen", default="127.0.0.1", metavar="ADDRESS[:PORT]", help="0.0.0.0 for other nodes."
)
@click.option("--metrics", metavar="[ADDRESS:]PORT", help="Serve Prometheus metrics (loopback).")
@click.option("--detach", is_flag=True, help="Run in the background.")
@click.option("--private", is_flag=True, hidden=True)
@options.as_json
def start(
    policy: str | None, listen: str, metrics: str | None, detach: bool, private: bool, as_json: bool
) -> None:
    """Run a manager for this user's monitors and jobs."""
    from nican.base.home import Home, is_loopback

    home = Home.own() if is_loopback(listen) else Home.find()
    if detach:
        from nican.launch.services import start_detached
        from nican.manager.standing import Standing
        from nican.protocol.policy_file import load_policy

        load_policy(policy)  # Here its faults are shown in full.
        pid = start_detached(home, Standing.here(policy, listen, metrics).options)
        return _say(f"The manager is running as process {pid}.", as_json, pid=pid)
    from nican.base.logs import log_to_stderr
    from nican.manager import daemon

    log_to_stderr()
    daemon.serve(home, daemon.ManagerOptions(policy, listen, private, metrics))


@manager.command()
@options.as_json
def stop(as_json: bool) -> None:
    """Stop the manager. Running jobs go on, and a new manager takes them up."""
    from nican.base.home import Home
    from nican.errors import ManagerAway
    from nican.protocol.requests import Stop
    from nican.transport.channel import Channel

    home = Home.find()
    deadline = time.monotonic() + 10
    if not home.has_manager():
        home.standing.unlink(missing_ok=True)  # One that died is not to come back.
    with Channel.to_running(home) as channel:
        # Its answer can be lost with the connection, so the freed lock is what counts.
        while home.has_manager():
            if time.monotonic() > deadline:
                raise ManagerAway(channel.why_away())
            channel.send(Stop(), wait_s=0.1)
            time.sleep(0.02)
    _say("The manager has stopped.", as_json)


@manager.command()
@options.as_json
def reload(as_json: bool) -> None:
    """Have the manager read its policy file again."""
    from nican.protocol.requests import Reload

    _say(_tell(Reload()), as_json)


@click.command()
@click.argument("job")
@options.allocation
@options.as_json
def cancel(job: str, allocation: str | None, as_json: bool) -> None:
    """Stop a job, by id or name. It keeps what it finished."""
    from nican.protocol.requests import Cancel

    _say(_tell(Cancel(job=job[:200] or "?"), allocation), as_json)


@click.command()
@click.argument("node")
@click.option("--undo", is_flag=True, help="Let the node take work again.")
@options.allocation
@options.as_json
def drain(node: str, undo: bool, allocation: str | None, as_json: bool) -> None:
    """Let a node finish its tasks and take no more."""
    from nican.protocol.requests import Drain

    _say(_tell(Drain(node=node[:200] or "?", drained=not undo), allocation), as_json)


def _tell(message: BaseModel, allocation: str | None = None) -> str:
    from nican.base.home import Home
    from nican.protocol.replies import Ok
    from nican.transport.channel import Channel

    with Channel.to_running(Home.find(allocation)) as channel:
        return channel.request(message, Ok).text


def _say(text: str, as_json: bool, **more: int) -> None:
    from nican.cli.render import plain, print_json

    if as_json:
        print_json({"message": text, **more})
    else:
        click.echo(plain(text))

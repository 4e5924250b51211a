"""Options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
_COUNT = click.IntRange(1, 16_384)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
policy = click.option("--policy", metavar="NAME_OR_FILE", help="A policy, or a policy file.")
allocation = click.option(
    "--allocation", metavar="ID", help="Reach the manager of this batch job from outside it."
)


def placement(command: Command) -> Command:
    """What `run` and `plan` share."""
    for option in (
        as_json,
        click.option("--hostfile", type=PATH, help="Run on the hosts listed here."),
        policy,
        click.option("--threads", type=_COUNT, help="Threads for each rank."),
        click.option("--ranks", type=_COUNT, help="MPI ranks. They share cores if need be."),
        click.option(
            "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change a job's key."
        ),
    ):
        command = option(command)
    return command

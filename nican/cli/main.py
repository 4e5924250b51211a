"""The command group: finds commands, and turns errors into messages and exit codes."""

import sys
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import click

from nican import __version__
from nican.errors import Interrupted, NicanError

_OWN = {
    "plan": "plan",
    "status": "status",
    "jobs": "jobs",
    "logs": "jobs",
    "wait": "jobs",
    "report": "report",
    "example": "example",
    "manager": "manager",
    "cancel": "manager",
    "drain": "manager",
    "simulate": "simulate",
    "doctor": "doctor",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        from nican.base.plugins import offered

        return sorted([*_OWN, *offered("commands")])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _OWN:
            return getattr(import_module(f"nican.cli.{_OWN[cmd_name]}"), cmd_name)
        from nican.base.plugins import offered

        point = offered("commands").get(cmd_name)
        return point.load() if point else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="nican %(version)s")
def nican() -> None:
    """Quantum chemistry and reaction dynamics that adapt to uneven, shared nodes."""


def main() -> None:
    try:
        nican.main(prog_name="nican", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        _leave(error.format_message(), error.exit_code, said=True)
    except click.Abort:
        _leave("Interrupted.", Interrupted.exit_code)
    except NicanError as error:
        _leave(str(error), error.exit_code)
    except OSError as error:
        _leave(f"{error.filename or 'The system'}: {error.strerror or error}.", 1)


def _has_working_folder() -> bool:
    try:
        return bool(Path.cwd())
    except FileNotFoundError:
        return False


def _leave(text: str, exit_code: int, said: bool = False) -> NoReturn:
    from nican.cli.render import print_error

    if not _has_working_folder():
        text += " The working folder has been deleted. Change to one that exists."
    print_error(text, exit_code, said)
    sys.exit(exit_code)

"""The owner-only file that tells clients where the manager is, and gives them its keys."""

import os
import stat
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from nican.base.files import look_again, write_text
from nican.base.home import is_loopback
from nican.errors import InputError
from nican.protocol.work import Value


class Connection(Value):
    version: Literal[1] = 1
    addresses: tuple[str, ...]
    """The manager listens on each. A client keeps the first that answers."""
    host: str
    pid: int
    server_key: str = Field(repr=False)
    client_key: str = Field(repr=False)
    client_secret: str = Field(repr=False)

    @property
    def is_loopback_only(self) -> bool:
        return all(map(is_loopback, self.addresses))


def publish(path: Path, connection: Connection) -> None:
    write_text(path, connection.model_dump_json(indent=1), private=True)


def read(path: Path) -> Connection | None:
    try:
        with path.open("rb") as file:  # On NFS, only opening is sure to give the newest file.
            mode = os.fstat(file.fileno()).st_mode
            text = file.read()
    except FileNotFoundError:
        look_again(path.parent)
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check NICAN_HOME.") from None
    if mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise InputError(
            f"{path} holds the manager's keys, but others can open it. Run `chmod 600` on it, "
            "and restart the manager for new keys."
        )
    try:
        return Connection.model_validate_json(text)
    except ValidationError:
        raise InputError(f"{path} is damaged. Delete it and restart the manager.") from None

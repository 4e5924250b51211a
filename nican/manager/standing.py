"""A standing manager's options, kept while it runs, so that one that dies comes back the same."""

import socket
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from nican.base.files import write_text
from nican.base.home import Home
from nican.protocol.work import Value


class Standing(Value):
    version: Literal[1] = 1
    machine: str
    options: tuple[str, ...]

    @classmethod
    def here(cls, policy: str | None, listen: str, metrics: str | None) -> Self:
        if policy and Path(policy).is_file():
            policy = str(Path(policy).absolute())
        given = {"policy": policy, "listen": listen, "metrics": metrics}
        options = tuple(f"--{key}={value}" for key, value in given.items() if value)
        return cls(machine=socket.gethostname(), options=options)

    @classmethod
    def of(cls, home: Home) -> Self | None:
        try:
            return cls.model_validate_json(home.standing.read_bytes())
        except (OSError, ValidationError):
            return None

    def record(self, home: Home) -> None:
        write_text(home.standing, self.model_dump_json(), private=True)

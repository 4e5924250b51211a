"""Messages as bytes: one frame of `nican/VERSION SERIAL JSON`. An answer repeats the serial."""

import re
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from nican.base.units import MIB
from nican.protocol.replies import Reply
from nican.protocol.requests import Request

VERSION = 1
MAX_MESSAGE_BYTES = 4 * MIB
"""Room for the slots of the largest job, and little enough to queue a few for each peer."""

_HEADER = re.compile(rb"nican/(\d{1,9}) (\d{1,18}) ")


class Malformed(ValueError):
    def __init__(self, text: str, serial: int = 0) -> None:
        super().__init__(text)
        self.serial = serial


def encode(serial: int, message: BaseModel) -> bytes:
    return b"nican/%d %d %s" % (VERSION, serial, message.__pydantic_serializer__.to_json(message))


def decode_request(frame: bytes) -> tuple[int, Request]:
    return _decode(frame, _requests())


def decode_reply(frame: bytes) -> tuple[int, Reply]:
    return _decode(frame, _replies())


@cache
def _requests() -> TypeAdapter[Request]:
    return TypeAdapter(Request)


@cache
def _replies() -> TypeAdapter[Reply]:
    return TypeAdapter(Reply)


def _decode(frame: bytes, adapter: TypeAdapter[Any]) -> tuple[int, Any]:
    header = _HEADER.match(frame)
    if header is None:
        raise Malformed(f"A message must start with 'nican/{VERSION} SERIAL '.")
    version, serial = int(header[1]), int(header[2])
    if version != VERSION:
        raise Malformed(
            f"Protocol versions {version} and {VERSION} cannot talk. Install the same NICAN "
            "on every node, and restart the manager.",
            serial,
        )
    try:
        return serial, adapter.validate_json(frame[header.end() :])
    except ValidationError as error:
        fault = error.errors(include_input=False, include_url=False)[0]
        where = ".".join(map(str, fault["loc"]))
        raise Malformed(f"Malformed message: {where}: {fault['msg']}"[:500], serial) from None

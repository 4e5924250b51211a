"""A job's inputs as they were when it was submitted, so that later edits do not reach it.

The command that checks a job records what it reads. The ranks, which may start days later and on
other nodes, get that record and are served from it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Inputs = dict[str, str]
"""Texts by name. A file's name is its absolute path."""

_current: ContextVar[tuple[Inputs, bool] | None] = ContextVar("submitted", default=None)
"""The record in use, and whether it still grows."""


@contextmanager
def recording() -> Iterator[Inputs]:
    inputs: Inputs = {}
    token = _current.set((inputs, True))
    try:
        yield inputs
    finally:
        _current.reset(token)


@contextmanager
def replaying(inputs: Inputs) -> Iterator[None]:
    token = _current.set((inputs, False))
    try:
        yield
    finally:
        _current.reset(token)


def as_submitted(name: str, read: Callable[[], str]) -> str:
    """What `read` gave when the job was submitted, or else what it gives now."""
    inputs, is_recording = _current.get() or ({}, False)
    if name in inputs:
        return inputs[name]
    text = read()
    if is_recording:
        inputs[name] = text
    return text

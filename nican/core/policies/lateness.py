"""How long running tasks will still take, and what starting them again would cost.

A task is believed to take its expected time until that has passed. After that, it is believed
to need a further part of the time that it has run. The part is small while the delay is within
the scatter of the job's other tasks. Beyond that the task is a straggler, and one that has taken
r times its first estimate is believed to take  sqrt(3^2 + (1.3 r)^2)  times that in all.
"""

import math
from typing import NamedTuple

from nican.core.board import Board, Queued, Running

MOST_RESTARTS = 6
_USUAL_SCATTER = 0.2
"""Assumed until the job's own timings show better."""
_LEAST_SCATTER = 0.03
_STRAGGLER = (2.0, 4.0)
"""In units of the scatter: the delays at which a task begins to be one, and surely is."""
_WANDERING = 1.3
_HEEDING_S = 1.0
_SLACK_S = 0.05
"""Messages take time, so a task that seems this late may have ended on time."""


class Outlook(NamedTuple):
    """For a task that is running, in one attempt or two."""

    leader: Running
    """The attempt that is believed to end first."""
    left_s: float
    delay_s: float
    """How much later than expected that is."""
    again: Queued
    """The task as it would be queued, were it given up now."""
    is_leaving: bool
    """It was told to give up, so recently that it can still be expected to."""

    @property
    def attempts(self) -> list[Running]:
        return [self.leader, self.leader.twin] if self.leader.twin else [self.leader]

    @property
    def can_restart(self) -> bool:
        willing = all(run.can_give_up for run in self.attempts) and not self.leader.giving_up
        return willing and self.again.restarts <= MOST_RESTARTS

    @property
    def notice_s(self) -> float:
        """How long its ranks may take to leave it."""
        return max(run.checks_every_s or 0.0 for run in self.attempts)


def outlooks(board: Board) -> list[Outlook]:
    """One for each running task or batch."""
    firsts = (run for run in board.running.values() if not run.twin or run.id < run.twin.id)
    return [outlook(board, run) for run in firsts]


def outlook(board: Board, run: Running) -> Outlook:
    attempts = [run, run.twin] if run.twin else [run]
    size = max(_believed_size(board, attempt) for attempt in attempts)
    left = {}
    for attempt in attempts:
        total_s = size * _seconds_per_size(board, attempt)
        left[attempt] = max(1e-9, attempt.started_at + total_s - board.now)
    leader = min(attempts, key=lambda attempt: (attempt.giving_up, left[attempt]))
    left_s = left[leader]
    delay_s = board.now + left_s - leader.started_at - leader.expected_s
    task = leader.tasks[0]
    growth = task.growth * size / task.size if task.size else 1
    if task.resumes and not leader.giving_up:
        size *= left_s / (left_s + board.now - leader.started_at)
    restarts = 1 + max(attempt.tasks[0].restarts for attempt in attempts)
    order = -size * board.history.rate(task.kind)
    again = task._replace(size=size, order=order, restarts=restarts, growth=growth)
    is_leaving = False
    if leader.told_to_give_up_at is not None:
        unheeded_s = board.now - leader.told_to_give_up_at
        is_leaving = unheeded_s < 2 * (leader.checks_every_s or 0) + _HEEDING_S
        delay_s = 0 if is_leaving else left_s + unheeded_s
    return Outlook(leader, left_s, delay_s, again, is_leaving)


def overrun(board: Board, run: Running) -> float:
    """The time that it has run, over the time that it should take by what is known now."""
    expected_s = _size(run) * _seconds_per_size(board, run)
    return (board.now - run.started_at) / (expected_s + _SLACK_S)


def _size(run: Running) -> float:
    return sum(task.size for task in run.tasks)


def _seconds_per_size(board: Board, run: Running) -> float:
    return board.seconds(run.tasks[0]._replace(size=1.0), run.ranks, run.implementation)


def _believed_size(board: Board, run: Running) -> float:
    ratio = overrun(board, run)
    per_size_s = _seconds_per_size(board, run)
    size = _size(run)
    if run.giving_up:
        return size
    # Learnt rates wander a little, which is no reason to expect more of a task that is under way.
    if run.expected_s < size * per_size_s < _WANDERING * run.expected_s:
        size = run.expected_s / per_size_s
    if board.now - run.started_at <= size * per_size_s + _SLACK_S:
        return size
    scatter = max(_LEAST_SCATTER, board.history.scatter(_USUAL_SCATTER))
    further = 0.4 * scatter
    # If none of its kind has ended, they may all be as late.
    if ratio > 1 and run.tasks[0].kind in board.history.timed_kinds:
        low, high = _STRAGGLER
        straggling = (math.log(ratio) / scatter - low) / (high - low)
        so_far = ratio * run.tasks[0].growth
        rest = math.hypot(3 / so_far, 1.3) - 1
        further = max(further, rest * min(1.0, straggling))
    return (board.now - run.started_at) * (1 + further) / per_size_s

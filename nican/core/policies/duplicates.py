"""Run late tasks a second time on ranks that have nothing else to do. The first to end counts."""

from nican.base.units import count_of
from nican.core.board import Board, Queued, Ranks, Running
from nican.core.policies.lateness import Outlook, overrun

_WORTH_DUPLICATING_S = 0.5
"""A task that has run for less is left alone."""
_FASTER = 0.75
"""A duplicate must take at most this part of the first attempt's time."""
_SUSPECT = 2.0
"""Past this overrun its node may be the cause, so any other is worth a try."""


def duplicate_late(board: Board, running: list[Outlook]) -> None:
    late = [each for each in running if _is_late(board, each)]
    late.sort(key=lambda each: -each.left_s)
    for position, each in enumerate(late):
        if not board.idle:
            return
        run = each.leader
        task = each.again
        share = max(1, len(board.idle) // (len(late) - position))
        choice = _fastest_idle(board, task, share)
        if choice is None:
            continue
        ranks, implementation = choice
        first_s = board.seconds(task, run.ranks, run.implementation)
        ratio = board.seconds(task, ranks, implementation) / first_s
        # The phase waits for the loser too, and that cannot leave before its first check.
        if each.left_s < ratio * (run.setup_s + each.notice_s):
            continue
        if ratio < _FASTER or _has_suspect_node(board, run, ranks):
            reason = f"{task.name} is late, and also runs on {count_of(len(ranks), 'idle rank')}"
            board.duplicate(run, task, ranks, implementation, reason)


def _has_suspect_node(board: Board, run: Running, others: Ranks) -> bool:
    """Whether its own node may be what slows it, while the `others` are elsewhere."""
    nodes = {board.node_of[rank] for rank in run.ranks}
    elsewhere = nodes.isdisjoint(board.node_of[rank] for rank in others)
    is_timed = run.tasks[0].kind in board.history.timed_kinds
    return elsewhere and is_timed and overrun(board, run) > _SUSPECT


def _is_late(board: Board, each: Outlook) -> bool:
    run = each.leader
    if not each.can_restart or run.twin or each.again.resumes:
        return False
    return board.now - run.started_at > _WORTH_DUPLICATING_S and overrun(board, run) > 1


def _fastest_idle(board: Board, task: Queued, most: int) -> tuple[Ranks, int] | None:
    """The idle ranks, `most` at most, and the implementation that would end `task` soonest."""
    teams = sorted(board.idle, key=board.speed, reverse=True)
    if board.regroup and task.parallel_fraction:
        ranks = [rank for (rank,) in teams[:most]]
        speeds = [board.speed((rank,)) for rank in ranks]
        # A group moves at its slowest rank's pace, so it is worth trying without the slower ones.
        widths = {*{speed: width for width, speed in enumerate(speeds, 1)}.values()}
        teams += [tuple(ranks[:width]) for width in sorted(widths)]
    fitting = [(team, fit) for team in teams if (fit := board.fastest_fit(task, team)) is not None]
    return min(fitting, key=lambda choice: board.seconds(task, *choice), default=None)

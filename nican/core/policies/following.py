"""Carry a plan out: start each task when its turn comes, and give up what stands in its way.

An attempt that the plan does not keep runs on until a turn needs it gone, since it may yet end.
"""

from collections.abc import Iterable

from nican.base.units import count_of
from nican.core.board import Board, Ranks, Running
from nican.core.policies.greedy import explain
from nican.core.policies.lateness import outlook, overrun
from nican.core.policies.schedule import Plan

_LITTLE_SLOWER = 1.15


def follow(board: Board, plan: Plan, memory_is_tight: bool) -> Plan | None:
    """The rest of the plan, or None if it cannot be kept."""
    if not plan.turns:
        return plan
    expendable = [board.running[run_id] for run_id in plan.expendable if run_id in board.running]
    leaving = [run for run in board.running.values() if run.giving_up or run in expendable]
    holder = {rank: run for run in leaving for rank in run.ranks}
    spoken_for: set[int] = set()
    awaited_nodes: set[str] = set()
    later = []
    for turn in plan.turns:
        number, ranks, implementation, _ = turn
        own = [run for run in leaving if run.tasks[0].number == number and not run.superseded]
        if number not in board.waiting and not own:
            continue  # It ended before its turn.
        busy = [rank for rank in ranks if board.unit_of[rank] not in board.idle]
        nodes = {board.node_of[rank] for rank in ranks}
        passes = turn.waits_for_memory and not awaited_nodes.isdisjoint(nodes)
        if not passes and spoken_for.isdisjoint(ranks) and all(rank in holder for rank in busy):
            if own and busy and _spares_late_attempt(board, own, ranks, implementation):
                continue
            if busy:
                _give_up(board, {holder[rank]: None for rank in busy})
                _give_up(board, _in_the_way(board, own))
            elif _start(board, number, own, ranks, implementation):
                continue
            elif not leaving and not memory_is_tight:
                return None
            else:
                near = [r for r in leaving if any(board.node_of[i] in nodes for i in r.ranks)]
                is_blocked = own and not _can_duplicate(own)
                _give_up(board, _in_the_way(board, own) if is_blocked else own or near)
        spoken_for.update(ranks)
        awaited_nodes |= nodes
        later.append(turn)
    if board.idle and board.queue:
        board.waits_for = f"the ranks and memory that '{board.queue[0].name}' is planned on"
    return Plan(later, plan.expendable) if board.running else None


def _in_the_way(board: Board, own: list[Running]) -> list[Running]:
    """Of a task's attempts, those that must end before it can have a new one."""
    if not own or any(run.giving_up for run in own):
        return []
    if own[0].tasks[0].resumes:
        return own
    spare = outlook(board, own[0]).leader.twin
    return [spare] if spare else []


def _can_duplicate(own: list[Running]) -> bool:
    run = own[0]
    return not (run.twin or run.giving_up or run.tasks[0].resumes)


def _spares_late_attempt(board: Board, own: list[Running], ranks: Ranks, slowest: int) -> bool:
    """A late attempt may end any moment, so start without its ranks if they would add little."""
    run = own[0]
    others = tuple(rank for rank in ranks if rank not in run.ranks)
    if not others or overrun(board, run) <= 1 or any((r,) not in board.idle for r in others):
        return False
    task = run.tasks[0]
    if board.seconds(task, others) > _LITTLE_SLOWER * board.seconds(task, ranks):
        return False
    return _start(board, task.number, own, others, slowest)


def _start(board: Board, number: int, own: list[Running], ranks: Ranks, slowest: int) -> bool:
    if own and not _can_duplicate(own):
        return False
    task = outlook(board, own[0]).again if own else board.waiting[number]
    fit = board.fastest_fit(task, ranks)
    if fit is None or fit > slowest:
        return False
    reason = explain(board, task, ranks, fit)
    if task.restarts:
        way = f" ({task.implementations[fit].name})" if len(task.implementations) > 1 else ""
        where = f"{count_of(len(ranks), 'rank')} of {board.node_of[ranks[0]]}"
        reason = f"{task.name} starts again on {where}{way}, to end the phase sooner"
    if own:
        board.duplicate(own[0], task, ranks, fit, reason)
    else:
        board.start([task], ranks, fit, reason)
    return True


def _give_up(board: Board, attempts: Iterable[Running]) -> None:
    for run in attempts:
        if not run.giving_up:
            board.give_up(run, outlook(board, run).again)

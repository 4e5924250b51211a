"""Tune a running job from its timings: its setting, its threads, and its ranks' shares."""

from collections import defaultdict

from nican.base.units import show_bytes
from nican.core.history import Costs
from nican.core.jobs.job import ManagedJob
from nican.core.jobs.layouts import divide, threads_on
from nican.errors import InputError
from nican.protocol.requests import Timings, Tune
from nican.protocol.work import Advice, Candidate, Choice, Slot

_CONTENDER = 1.10
"""A setting this close to the best gets further trials, as one timing is noisy."""
_MOST_TIMINGS = 4
_WORTH_REBALANCING = 1.10
_WINDOW_S = (5.0, 300.0)
"""Paces are averaged this long. Each change doubles it, so that noise cannot keep shares moving."""
_CONFIRMATIONS = 2
"""A shortage must be seen this many times in a row."""


class Tuning:
    def __init__(self, message: Tune, job: ManagedJob, history: Costs) -> None:
        self.job = job
        self.history = history
        self.request = message
        bounds = {name.lower(): ends for name, ends in job.policy.tuner.bounds.items()}
        tuned = {name.lower() for candidate in message.candidates for name in candidate.choice}
        for name in bounds.keys() - tuned:
            job.reports.note(
                f"tuner.bounds.{name} bounds nothing here: this job tunes {', '.join(tuned)}"
            )
        self.candidates = [c for c in message.candidates if _within(c.choice, bounds)]
        if not self.candidates:
            raise InputError(
                f"No setting of this job lies within the policy's tuner.bounds {bounds}. "
                f"It offers, for example, {show(message.candidates[0].choice)}. Widen the bounds."
            )
        self.round = 0
        self._times: dict[int, list[float]] = {}
        self._trials_left = job.policy.tuner.max_trials
        self._current = -1
        self._step_s = 0.0
        self._warm = False
        """False for the first steps, and those after a change of threads or shares."""
        self._short = 0
        self._busy_s: defaultdict[str, float] = defaultdict(float)
        self._window_s = _WINDOW_S[0]
        self.advice = self._advise([])

    @property
    def _key(self) -> str:
        job = self.job
        layout = sorted({(slot.host, slot.threads) for slot in job.slots})[:8]
        return f"{self.request.key} | {len(job.slots)} ranks | {layout}"

    def report(self, timings: Timings) -> Advice:
        if timings.round < self.round:
            return self.advice
        self.round = timings.round + 1
        self._step_s = timings.seconds_per_step
        changes = self._follow_cores()
        if self._warm and not changes:
            times = self._times.setdefault(self._current, [])
            if len(times) < _MOST_TIMINGS:
                times.append(timings.seconds_per_step)
            if not self.advice.trial:  # Trials must be compared on the same shares.
                changes = self._rebalance(timings.busy_s)
        self._warm = not changes
        self.advice = self._advise(changes)
        return self.advice

    def _advise(self, changes: list[str]) -> Advice:
        job = self.job
        bounds = job.policy.tuner
        room = min(self._room(node) // len(ranks) for node, ranks in job.ranks_on.items())
        fitting = [i for i, c in enumerate(self.candidates) if c.rank_bytes <= room]
        self._short = 0 if fitting else self._short + 1
        leanest = min(range(len(self.candidates)), key=lambda i: self.candidates[i].rank_bytes)
        self._current, why, trial = self._choose(fitting or [leanest])
        if len(fitting) < len(self.candidates):
            why += f"; memory allows {len(fitting)} of {len(self.candidates)} settings"
        chosen = self.candidates[self._current]
        self._reserve(chosen)
        leaving = self._reason_to_leave(room)
        reason = "; ".join([*changes, leaving or f"{show(chosen.choice)}: {why}"])
        if changes or not trial:
            job.reports.adapted(reason)
        period_s = bounds.trial_s if trial else bounds.interval_s
        steps = min(10**6, round(period_s / self._step_s)) if self._step_s and self._warm else 1
        return Advice(
            choice=chosen.choice,
            slots=job.slots,
            reason=reason,
            steps=max(1, steps),
            trial=trial and not changes,
            relayout=bool(leaving),
        )

    def _choose(self, fitting: list[int]) -> tuple[int, str, bool]:
        """Try each setting once, then the contenders again, and keep the quickest."""
        remembered = self.history.tuned(self._key)
        known = [i for i in fitting if self.candidates[i].choice == remembered]
        if known and self._times.keys() <= {known[0]}:
            return known[0], "the fastest in an earlier run of this shape here", False
        best_s = {i: min(self._times[i]) for i in fitting if i in self._times}
        fastest = min(best_s, key=best_s.__getitem__, default=fitting[0])
        close = [i for i, seconds in best_s.items() if seconds <= _CONTENDER * best_s[fastest]]
        due = [i for i in fitting if i not in best_s] or [
            i for i in close if len(close) > 1 and len(self._times[i]) < _MOST_TIMINGS
        ]
        if due and self._trials_left > 0 and len(fitting) > 1:
            if self._warm:
                self._trials_left -= 1
            return min(due, key=lambda i: len(self._times.get(i, ()))), "on trial", True
        if len(best_s) < 2:
            return fastest, "the first choice that fits", False
        if len(fitting) == len(self.candidates):
            self.history.remember(self._key, self.candidates[fastest].choice)
        return fastest, f"the fastest of {len(best_s)} tried", False

    def _room(self, node: str) -> int:
        """What the job may hold on a node for tuned buffers."""
        return self.job.nodes[node].spare_bytes(self.job.id) + self.job.promise(node).work_bytes

    def _reserve(self, chosen: Candidate) -> None:
        for node, ranks in self.job.ranks_on.items():
            self.job.promise(node).work_bytes = chosen.rank_bytes * len(ranks)

    def _follow_cores(self) -> list[str]:
        job = self.job
        changes = []
        slots = list(job.slots)
        for node, ranks in job.ranks_on.items():
            due = job.promise(node).cores = job.due_cores[node]
            threads = threads_on(job.spec, due, len(ranks), job.policy.groups.max_threads)
            before = sum(slots[rank].threads for rank in ranks)
            if sum(threads) != before and slots[ranks[0]].gpu is None:
                why = "cores fell free" if sum(threads) > before else "another job is due cores"
                changes.append(f"threads on {node} from {before} to {sum(threads)}: {why}")
                share = sum(slots[rank].share for rank in ranks)
                for rank, count in zip(ranks, threads, strict=True):
                    part = min(1.0, share * count / sum(threads))
                    slots[rank] = slots[rank].model_copy(update={"threads": count, "share": part})
        if changes:
            job.slots = tuple(slots)
            job.changed = True
            self._times = {}
            self._busy_s.clear()
        return changes[:3]

    def _rebalance(self, busy_s: tuple[float, ...]) -> list[str]:
        """Give each node a share in proportion to its measured pace, as its memory allows."""
        job = self.job
        total_bytes = job.spec.demand.shared_bytes
        if len(job.nodes) < 2 or len(busy_s) != len(job.slots) or min(busy_s) <= 0:
            return []
        names = list(job.ranks_on)
        old = [sum(job.slots[rank].share for rank in job.ranks_on[name]) for name in names]
        for name, ranks in job.ranks_on.items():
            self._busy_s[name] += self.advice.steps * max(busy_s[rank] for rank in ranks)
        seconds = [self._busy_s[name] for name in names]
        if max(seconds) < self._window_s and self._short < _CONFIRMATIONS:
            return []
        self._busy_s.clear()
        paces = [max(share, 1e-9) / s for share, s in zip(old, seconds, strict=True)]
        leanest = min(candidate.rank_bytes for candidate in self.candidates)
        spare = [self._room(name) - leanest * len(job.ranks_on[name]) for name in names]
        room = [more + int(share * total_bytes) for more, share in zip(spare, old, strict=True)]
        new = divide(paces, room, total_bytes)
        if new is None or min(new) <= 0:
            return []
        gain = max(seconds) / max(share / pace for share, pace in zip(new, paces, strict=True))
        worth_it = gain > _WORTH_REBALANCING or min(spare) < 0
        self._window_s = min(
            _WINDOW_S[1], max(_WINDOW_S[0], self._window_s * (2 if worth_it else 0.8))
        )
        if not worth_it:
            return []
        scale = {}
        for name, before, after in zip(names, old, new, strict=True):
            scale[name] = after / max(before, 1e-9)
            job.promise(name).base_bytes += int((after - before) * total_bytes)
        job.slots = tuple(_scaled(slot, scale[slot.node]) for slot in job.slots)
        job.changed = True
        loser = min(scale, key=scale.__getitem__)
        why = "is short of memory" if spare[names.index(loser)] < 0 else "is slower"
        share = new[names.index(loser)]
        return [f"{loser} {why}, so its share falls to {share:.0%}"]

    def _reason_to_leave(self, room: int) -> str:
        job = self.job
        if not job.restartable:
            return ""
        if drained := [name for name, node in job.nodes.items() if node.drained]:
            return f"a new layout: {drained[0]} is drained"
        if self._short > _CONFIRMATIONS and room < 0:
            short = min(job.nodes, key=self._room)
            return f"a new layout: {short} lacks {show_bytes(-self._room(short))} of memory"
        return ""


def _scaled(slot: Slot, scale: float) -> Slot:
    return slot.model_copy(update={"share": min(1.0, slot.share * scale)})


def _within(choice: Choice, bounds: dict[str, tuple[int, int]]) -> bool:
    return all(
        bounds[name.lower()][0] <= value <= bounds[name.lower()][1]
        for name, value in choice.items()
        if name.lower() in bounds and isinstance(value, int)
    )


def show(choice: Choice) -> str:
    return ", ".join(f"{name} {value}" for name, value in choice.items())[:1000]

"""The time loop: the one part of the engine that talks to NICAN."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mpi4py import MPI

from nican.errors import InputError, Interrupted, NicanError, Relayout
from nican.protocol.work import Advice, Slot
from nican_tdwp.engine import sizes
from nican_tdwp.engine.checkpoint import Checkpoint, Progress
from nican_tdwp.engine.exchange.state import neighbours
from nican_tdwp.engine.kernels import announcing_compilation, choose_kernels
from nican_tdwp.engine.layout import LANES, LINE_BYTES, Layout
from nican_tdwp.engine.outcome import Options, Outcome
from nican_tdwp.engine.propagator import Propagator
from nican_tdwp.problem import Problem

if TYPE_CHECKING:
    from nican_clients import Session

HISTORY_STEPS = 20
"""The packet is measured, and the run may end, every this many steps."""


def propagate(
    problem: Problem,
    session: Session,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    checkpoint: Path | None = None,
) -> Outcome:
    """Collective. Goes on from the checkpoint if there is one, and keeps it up to date."""
    with announcing_compilation(session.note):
        return _Run(problem, session, options, checkpoint).to_the_end()


class _Run:
    def __init__(
        self, problem: Problem, session: Session, options: Options, path: Path | None
    ) -> None:
        self.began = time.perf_counter()
        self.problem, self.session, self.options, self.comm = (
            problem,
            session,
            options,
            session.comm,
        )
        self.store = Checkpoint(self.comm, path, problem.key) if path else None
        stored = self.store.progress() if self.store else None
        if stored and stored.steps > problem.steps:
            raise InputError(
                f"{path} has already reached {stored.steps * problem.step:g} a.u., past this job's "
                f"{problem.steps * problem.step:g}. Give a later time, or choose another --out."
            )
        self.saved_steps = stored.steps if stored else 0
        self.saved_at = time.monotonic()
        self.stored = stored

    def to_the_end(self) -> Outcome:
        if self.stored and self._is_over(self.stored):
            self.progress = self.stored
            return self._outcome(0.0, {})
        slots = self.session.slots
        self.kernels = choose_kernels(self.options.device, slots[self.comm.rank])
        self.packet = Propagator(self.problem, self.comm, self.kernels)
        layout = self.packet.layout_for([slot.share for slot in slots])
        self.sharing = self._sharing(slots, layout)
        cached = self._occupy(layout)
        if self.stored:
            self._resume(self.stored)
        else:
            self.packet.start()
            self.progress = Progress(0, 0.0, self.packet.measure(0))
        tuner = self.session.tuner(*self._tuning(slots))
        self._follow(tuner.advice)
        setup_seconds = time.perf_counter() - self.began
        while True:
            timings = self._advance(tuner.advice.steps)
            if self._is_over(self.progress):
                break
            self._follow(tuner.report(*timings))
        if self.options.checkpoint_every_s:
            self._save_or_warn()
        details: dict[str, object] = {
            "ranks": self.comm.size,
            "threads": self.comm.allgather(self.kernels.threads),
            "devices": self.comm.allgather(self.kernels.device),
            "streamed_from_host": sorted(self.kernels.on_host),
            "rows": [len(own) * LANES for own in self.packet.layout.rows],
            **tuner.advice.choice,
            "stored_elements": self.packet.shape.stored,
            "flux_sampled_every_steps": self.packet.stride,
            "potential_cached": cached,
        }
        self._close()
        return self._outcome(setup_seconds, details)

    def _sharing(self, slots: Sequence[Slot], layout: Layout) -> list[int]:
        """Neighbours share memory, unless messages were asked for on a single node."""
        nodes = [slot.node for slot in slots]
        messages = self.options.exchange not in (None, "shared") and len(set(nodes)) == 1
        self.on_cards = self.comm.allreduce(self.kernels.device != "cpu", MPI.LOR)
        if messages or self.on_cards:
            return [self.comm.rank]
        columns = self.packet.shape.columns
        return neighbours(
            self.comm, nodes, [len(own) * columns * LINE_BYTES for own in layout.rows]
        )

    def _tuning(self, slots: Sequence[Slot]) -> tuple[str, list[sizes.Candidate]]:
        shape, wanted = self.packet.shape, self.options.exchange
        possible = ["two-sided"] if self.on_cards else ["two-sided", "one-sided"]
        if self.comm.allreduce(len(self.sharing) == self.comm.size, MPI.LAND):
            possible, wanted = ["shared"], None
        elif wanted not in (None, *possible):
            raise InputError(
                f'The exchange "{wanted}" cannot join these ranks: "shared" needs one node with '
                f'room in /dev/shm, and GPUs need "two-sided". Leave it out, or choose '
                f"{' or '.join(possible)}."
            )
        threads = max(slot.threads for slot in slots)
        exchanges = [wanted] if wanted else possible
        found = sizes.candidates(shape, self.options, exchanges, len(slots), threads, self.on_cards)
        situation = (replace(shape, L=0), self.comm.size, len({slot.node for slot in slots}))
        digest = hashlib.sha256(repr((*situation, threads, self.on_cards)).encode()).hexdigest()
        return f"tdwp {shape.rows} x {shape.columns} {digest[:8]}", found

    def _occupy(self, layout: Layout) -> bool:
        self.packet.allocate(layout, self.sharing)
        return self.packet.fill_potential(partial(self.session.progress, "potential"))

    def _resume(self, stored: Progress) -> None:
        assert self.store is not None
        self.store.load(self.packet.stored)
        history = stored.history.up_to(stored.steps // HISTORY_STEPS + 1)
        self.progress = replace(stored, history=history)
        self.session.note(f"going on from step {stored.steps}")

    def _advance(self, steps: int) -> tuple[float, float]:
        """Take up to this many steps. Returns a typical one's seconds and busy seconds."""
        timings: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
        for _ in range(max(steps, 1)):
            number, history = self.progress.steps + 1, self.progress.history
            start, waited = time.perf_counter(), self.packet.state.waited_s
            self.packet.step(number)
            with self.packet.state.waiting():
                stop = self.session.stop_requested()
            seconds, waited = time.perf_counter() - start, self.packet.state.waited_s - waited
            timings[number % self.packet.stride == 0].append((seconds, seconds - waited))
            if number % HISTORY_STEPS == 0 and number < self.problem.steps:
                history = history.followed_by(self.packet.measure(number))
            seconds = self.progress.seconds + time.perf_counter() - start
            if number == self.problem.steps:
                history = history.followed_by(self.packet.measure_last(number))
            self.progress = Progress(number, seconds, history)
            over = self._is_over(self.progress)
            self.session.progress("time steps", number, number if over else self._likely_steps())
            if over:
                break
            if stop:
                self._leave(Interrupted(f"Stopped at step {number}. Run it again to go on."))
            if self.store and self.comm.bcast(self._is_save_due()):
                self._save_or_warn()
        # Steps that sample the flux take longer, which would mislead the tuner.
        typical = sorted(timings[False] or timings[True])
        return typical[(len(typical) - 1) // 2]

    def _likely_steps(self) -> int:
        problem = self.problem
        if problem.finished is None:
            return problem.steps
        return min(problem.steps, max(problem.likely_steps, int(1.1 * self.progress.steps) + 1))

    def _is_over(self, progress: Progress) -> bool:
        return progress.steps >= self.problem.steps or self._has_died_away(progress)

    def _has_died_away(self, progress: Progress) -> bool:
        finished, measured = self.problem.finished, progress.steps % HISTORY_STEPS == 0
        return bool(finished and measured and progress.steps and finished(progress.history))

    def _follow(self, advice: Advice) -> None:
        if advice.relayout and self.store:
            self._leave(Relayout(advice.reason))
        self.kernels.threads = advice.slots[self.comm.rank].threads
        layout = self.packet.layout_for([slot.share for slot in advice.slots])
        # Shares change through the checkpoint: no rank then holds its old and new rows at once.
        if self.store and _differs(layout, self.packet.layout) and self._save_or_warn():
            self.packet.release()
            self._occupy(layout)
            self.store.load(self.packet.stored)
        self.packet.arrange(str(advice.choice["exchange"]), int(advice.choice["kcol"]))

    def _is_save_due(self) -> bool:
        return 0 < self.options.checkpoint_every_s < time.monotonic() - self.saved_at

    def _save(self) -> str | None:
        """Returns what went wrong, if anything."""
        if self.store is None:
            return None
        failure = self.store.save(self.progress, self.packet.stored)
        self.saved_at = time.monotonic()
        if failure is None:
            self.saved_steps = self.progress.steps
            return None
        kept = f"That of step {self.saved_steps} stays." if self.saved_steps else "There is none."
        return f"Cannot write the checkpoint {self.store.path}: {failure}. {kept}"

    def _save_or_warn(self) -> bool:
        failure = self._save()
        if failure:
            self.session.note(failure)
        return failure is None

    def _leave(self, reason: NicanError) -> None:
        failure = self._save()
        self._close()
        raise NicanError(f"{failure} Free some space, and run again.") if failure else reason

    def _close(self) -> None:
        self.packet.release()
        self.kernels.close()

    def _outcome(self, setup_seconds: float, details: dict[str, object]) -> Outcome:
        progress = self.progress
        seconds, setup_seconds = self.comm.bcast((progress.seconds, setup_seconds))
        return Outcome(
            history=progress.history,
            steps=progress.steps,
            died_away=self._has_died_away(progress),
            seconds_per_step=seconds / progress.steps,
            setup_seconds=setup_seconds,
            details=details,
        )


def _differs(new: Layout, old: Layout) -> bool:
    """Whether some rank's part changes by enough to pay for moving it."""
    pairs = zip(new.rows + new.columns, old.rows + old.columns, strict=True)
    return any(abs(len(a) - len(b)) > 0.03 * len(b) for a, b in pairs)

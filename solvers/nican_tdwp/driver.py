"""The time loop: the one part of the engine that talks to NICAN."""

from __future__ import annotations

import statistics
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from mpi4py import MPI

from nican.base.compiling import announcing
from nican.errors import Abandoned, Interrupted, NicanError, Relayout
from nican.protocol.work import Advice, Candidate, Slot
from nican_tdwp.engine import tuning
from nican_tdwp.engine.exchange.wave_function import neighbours
from nican_tdwp.engine.history import PacketHistory, Propagated
from nican_tdwp.engine.kernels import choose_kernels, uses_card
from nican_tdwp.engine.kernels.gpu import NeedsCpu
from nican_tdwp.engine.layout import LANES, LINE_BYTES, TileLayout
from nican_tdwp.engine.problem import Problem
from nican_tdwp.engine.propagator import Propagator
from nican_tdwp.engine.settings import EngineSettings
from nican_tdwp.engine.storage.checkpoint import Checkpoint, Reached

if TYPE_CHECKING:
    from nican_clients import BaseSession

HISTORY_STEPS = 20
"""The packet is measured, and the run may end, every this many steps. Checkpoints rely on it."""
_COMPILING = "compiling the wave packet's kernels (first run only)"


class _StepTime(NamedTuple):
    seconds: float
    busy_seconds: float
    """Without this rank's waits for the others."""


def propagate(
    problem: Problem,
    session: BaseSession,
    options: EngineSettings = EngineSettings(),  # noqa: B008 (it is frozen)
    checkpoint: Path | None = None,
    afresh: bool = False,
) -> Propagated:
    """Collective. Keeps the checkpoint up to date, and unless `afresh` goes on from it."""
    began = time.perf_counter()
    comm = session.comm
    store = Checkpoint(comm, checkpoint, problem) if checkpoint else None
    progress = store.progress() if store and not afresh else None
    if progress:
        options = replace(options, fewest_bits=max(options.fewest_bits, progress.fewest_bits))
    setup_seconds = 0.0
    details: dict[str, Any] = {}
    on_products = {}
    # The sums among the products are too large for the history, and are reduced only here.
    if progress is None or not _is_over(problem, progress) or problem.product_points:
        with announcing(partial(session.note, _COMPILING)):
            packet = _propagator(problem, session, options.device)
            with closing(packet.kernels):
                loop = _TimeLoop(packet, session, options, store, progress)
                setup_seconds = time.perf_counter() - began
                progress, details = loop.to_the_end()
                on_products = packet.on_products()
                packet.release()
    seconds, setup_seconds = comm.bcast((progress.seconds, setup_seconds))
    return Propagated(
        history=progress.history,
        steps=progress.steps,
        died_away=_has_died_away(problem, progress),
        seconds_per_step=seconds / progress.steps,
        setup_seconds=setup_seconds,
        details=details,
        on_products=on_products,
        rounded_steps=progress.rounded_steps,
    )


def _propagator(problem: Problem, session: BaseSession, device: str) -> Propagator:
    """On the device that was asked for, or on the CPU if a card cannot run this problem."""
    slot = session.slots[session.comm.rank]
    if uses_card(device, slot):
        try:
            return _on_card(problem, session.comm, slot)
        except NeedsCpu as reason:
            session.note(f"This propagation runs on the CPU, because {reason}.")
    return Propagator(problem, session.comm, choose_kernels("cpu", slot))


def _on_card(problem: Problem, comm: MPI.Intracomm, slot: Slot) -> Propagator:
    if problem.product_points:
        raise NeedsCpu("product states are not yet computed on a GPU")
    return Propagator(problem, comm, choose_kernels("gpu", slot))


def _is_over(problem: Problem, progress: Reached) -> bool:
    timed_out = progress.steps == problem.steps and progress.at_end_time
    return timed_out or _has_died_away(problem, progress)


def _has_died_away(problem: Problem, progress: Reached) -> bool:
    measured = progress.steps > 0 and progress.steps % HISTORY_STEPS == 0
    return measured and problem.finished is not None and bool(problem.finished(progress.history))


class _TimeLoop:
    """A propagation that is set up on these ranks, from the start or from what was `stored`."""

    def __init__(
        self,
        packet: Propagator,
        session: BaseSession,
        options: EngineSettings,
        store: Checkpoint | None,
        stored: Reached | None,
    ) -> None:
        self.packet = packet
        self.problem = packet.problem
        self.session = session
        self.options = options
        self.comm = session.comm
        self.kernels = packet.kernels
        self.store = store
        self.saved_steps = stored.steps if stored else 0
        self.saved_at = time.monotonic()
        self.on_cards = self.comm.allreduce(self.kernels.device != "cpu", MPI.LOR)
        layout = self.packet.layout_for([slot.share for slot in session.slots])
        self.sharing = [self.comm.rank] if self.on_cards else self._neighbours(layout)
        candidates = self._candidates()
        self.potential_cached = self._set_up_arrays(layout)
        if store and stored:
            self._resume(store, stored)
        else:
            self.packet.start()
            self.progress = Reached(0, 0.0, self.packet.measure(0), self.packet.stride)
        self.progress = replace(self.progress, fewest_bits=options.bits or options.fewest_bits)
        self.bits = 32
        situation = tuning.situation(self.packet.shape, session.slots, self.on_cards)
        self.tuner = session.tuner(situation, candidates)

    def to_the_end(self) -> tuple[Reached, dict[str, Any]]:
        """Returns how far it came, and what it used."""
        advice = self.tuner.advice
        while not _is_over(self.problem, self.progress):
            self._follow(advice)
            timing = self._advance(advice.steps)
            if timing:
                advice = self.tuner.report(timing.seconds, timing.busy_seconds)
        if self.options.checkpoint_every_s:
            self._save_or_warn()
        details = {
            "ranks": self.comm.size,
            "threads": self.comm.allgather(self.kernels.threads),
            "devices": self.comm.allgather(self.kernels.device),
            "streamed_from_host": sorted(self.kernels.on_host),
            "rows": [len(own) * LANES for own in self.packet.layout.rows],
            **advice.choice,
            "sent_bytes": self.comm.allreduce(self.packet.sent_bytes),
            "stored_elements": self.packet.shape.stored,
            "flux_sampled_every_steps": self.packet.stride,
            "operators_cached": self.packet.operators_cached,
            "potential_cached": self.potential_cached,
        }
        return self.progress, details

    def _neighbours(self, layout: TileLayout) -> list[int]:
        tile_bytes = self.packet.shape.columns * LINE_BYTES
        nodes = [slot.node for slot in self.session.slots]
        return neighbours(self.comm, nodes, [len(own) * tile_bytes for own in layout.rows])

    def _candidates(self) -> list[Candidate]:
        ranks = self.comm.size
        threads = max(slot.threads for slot in self.session.slots)
        all_share = len(self.sharing) == ranks
        exchanges = tuning.exchanges(self.options.exchange, ranks, all_share, self.on_cards)
        shape = self.packet.shape
        nodes = tuning.node_count(self.session.slots)
        return tuning.candidates(
            shape, self.options, exchanges, ranks, threads, self.on_cards, nodes
        )

    def _set_up_arrays(self, layout: TileLayout) -> bool:
        """Returns whether the potential came from the cache."""
        self.packet.allocate(layout, self.sharing)
        return self.packet.fill_potential(self._while_filling)

    def _while_filling(self, done: int, total: int) -> None:
        """A large potential takes minutes. All that a stop must keep is stored by then."""
        self.session.progress("potential", done, total)
        if done < total and self.session.stop_requested():
            self.packet.release()
            raise Interrupted("Stopped while computing the potential. Run it again to go on.")

    def _resume(self, store: Checkpoint, stored: Reached) -> None:
        store.load(self.packet.stored)
        self.packet.stride = stored.stride
        # The stored run may have had another end time, so its last step is measured afresh.
        earlier = stored.history.up_to((stored.steps - 1) // HISTORY_STEPS + 1)
        self.progress = stored
        self._record_step(stored.steps, earlier)
        self.session.note(f"going on from step {stored.steps}")
        fewest = min(stored.rounded_steps, default=32)
        if self.options.bits and fewest < self.options.bits:
            self.session.note(
                f"Earlier steps took {fewest} bits, and if that proves too few, all are taken "
                "again at the end. To start over now, choose another --out."
            )

    def _record_step(self, number: int, history: PacketHistory) -> None:
        """Note that step `number` has been taken, given the history before it."""
        at_end_time = number == self.problem.steps
        if at_end_time:
            history = history.followed_by(self.packet.measure_last(number))
        elif number % HISTORY_STEPS == 0:
            history = history.followed_by(self.packet.measure(number))
        self.progress = replace(
            self.progress, steps=number, history=history, at_end_time=at_end_time
        )

    def _advance(self, steps: int) -> _StepTime | None:
        """Take this many steps. Returns a typical one's timing, or None if the run ended."""
        plain: list[_StepTime] = []
        sampling: list[_StepTime] = []
        for _ in range(max(steps, 1)):
            number = self.progress.steps + 1
            timing, stop = self._step(number)
            if number % self.packet.stride:
                plain.append(timing)
            else:
                sampling.append(timing)
            over = _is_over(self.problem, self.progress)
            self.session.progress("time steps", number, number if over else self._likely_steps())
            if over:
                return None
            if stop:
                self._save_and_raise(
                    Interrupted(f"Stopped at step {number}. Run it again to go on.")
                )
            if self.session.give_up_requested():
                self._save_or_warn()  # The next attempt goes on from here.
                self.packet.release()
                raise Abandoned
            if self.store and self.comm.bcast(self._is_save_due()):
                self._save_or_warn()
        # Steps that sample the flux take longer, which would mislead the tuner.
        return statistics.median_low(plain or sampling)

    def _step(self, number: int) -> tuple[_StepTime, bool]:
        """Returns how long it took, and whether a stop was requested."""
        state = self.packet.state
        start = time.perf_counter()
        waited_before = state.waited_s
        self.packet.step(number)
        with state.waiting():
            stop = self.session.stop_requested()
        seconds = time.perf_counter() - start
        self._record_step(number, self.progress.history)
        # The closing measurement is no part of a step's cost.
        counted = seconds if self.progress.at_end_time else time.perf_counter() - start
        self.progress = replace(self.progress, seconds=self.progress.seconds + counted)
        if self.bits < 32:
            so_far = self.progress.rounded_steps
            rounded = so_far | {self.bits: so_far.get(self.bits, 0) + 1}
            self.progress = replace(self.progress, rounded_steps=rounded)
        return _StepTime(seconds, seconds - (state.waited_s - waited_before)), stop

    def _likely_steps(self) -> int:
        problem = self.problem
        if problem.finished is None:
            return problem.steps
        return min(problem.steps, max(problem.likely_steps, int(1.1 * self.progress.steps) + 1))

    def _follow(self, advice: Advice) -> None:
        """Take up the tuner's threads, shares and exchange."""
        if advice.relayout and self.store:
            self._save_and_raise(Relayout(advice.reason))
        self.kernels.threads = advice.slots[self.comm.rank].threads
        layout = self.packet.layout_for([slot.share for slot in advice.slots])
        # Shares change through the checkpoint: no rank then holds its old and new rows at once.
        if self.store and layout.is_far_from(self.packet.layout) and self._save_or_warn():
            self.packet.release()
            self._set_up_arrays(layout)
            self.store.load(self.packet.stored)
        self.bits = int(advice.choice.get("bits", 32))
        self.packet.arrange(str(advice.choice["exchange"]), int(advice.choice["kcol"]), self.bits)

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

    def _save_and_raise(self, reason: NicanError) -> NoReturn:
        failure = self._save()
        self.packet.release()
        raise NicanError(f"{failure} Free some space, and run again.") if failure else reason

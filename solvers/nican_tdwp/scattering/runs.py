"""Run propagations, alone or as the manager's tasks, and keep each one's result for a resume."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from nican.protocol.work import Implementation, Slot, Task
from nican_clients import BaseSession, Group, Session
from nican_clients.session.waiting import on_first
from nican_tdwp.engine.exchange_kinds import ROUNDED_BITS
from nican_tdwp.engine.history import Propagated, steps_key
from nican_tdwp.engine.network import Cluster, Step
from nican_tdwp.engine.problem import Problem
from nican_tdwp.engine.settings import EngineSettings
from nican_tdwp.engine.storage.part_names import delete_with_parts
from nican_tdwp.engine.tuning import node_count
from nican_tdwp.model.constants import Array
from nican_tdwp.model.digest import digest
from nican_tdwp.numerics.products import product_levels
from nican_tdwp.reactant.spectrum import Level
from nican_tdwp.scattering import records, rounding
from nican_tdwp.scattering.amplitudes import amplitudes_of
from nican_tdwp.scattering.collision import Collision, IncomingChannel
from nican_tdwp.scattering.probability import FluxAnalysis
from nican_tdwp.scattering.results import PropagationRecord

_WORTH_A_CHECKPOINT_S = 30


@dataclass(frozen=True, eq=False)
class Propagation:
    """One channel of one collision."""

    name: str
    collision: Collision
    level: Level
    channel: IncomingChannel

    @cached_property
    def key(self) -> str:
        return self.collision.key(self.channel)

    @property
    def has_stated_time(self) -> bool:
        """Such a propagation can be extended later, from its last checkpoint."""
        return self.collision.job.propagation.time_au is not None


def run_alone(session: Session, run: Propagation) -> PropagationRecord:
    """Collective. The only propagation of a job has all its ranks, and is tuned as it goes."""
    if session.out is None:
        return _propagate(session, run, None)
    store = _RecordFiles(session, session.out, [run])
    if stored := session.recall([run.name], store):
        return stored[run.name]
    record = _propagate(session, run, session.out / "checkpoint.h5")
    if session.comm.rank == 0:
        store.put(run.name, record)
    return record


def run_as_tasks(session: Session, runs: Sequence[Propagation]) -> list[PropagationRecord]:
    """Collective. Each propagation runs on the ranks, and the GPU, that the manager gives it."""
    by_name = {run.name: run for run in runs}
    store = _RecordFiles(session, session.out, runs) if session.out else None

    def work(task: Task, group: Group) -> PropagationRecord:
        run = by_name[task.name]
        checkpoint = store.checkpoint(run) if store else None
        return _propagate(group, run, checkpoint, is_short=task.size <= _WORTH_A_CHECKPOINT_S)

    tasks = [_task(run, session.slots, resumes=store is not None) for run in runs]
    return session.map(tasks, work, "propagations", store)


class _RecordFiles:
    """A `TaskStore` with one file for each finished propagation."""

    def __init__(self, session: Session, out: Path, runs: Sequence[Propagation]) -> None:
        self._session = session
        self._folder = out / "tasks"
        self._runs = {run.name: run for run in runs}

    def checkpoint(self, run: Propagation) -> Path:
        return self._folder / f"{run.key}.h5"

    def get(self, name: str) -> PropagationRecord | None:
        run = self._runs[name]
        record = records.read(self._path(run), self._session.note)
        if record is None or record.engine.get("rounding_is_harmless", True):
            return record
        used = [bits for bits in ROUNDED_BITS if steps_key(bits) in record.engine]
        if _are_asked_for(used, run.collision.options):
            return record
        self._session.note(f"What was computed in {min(used)} bits is computed again in more.")
        return None

    def put(self, name: str, record: PropagationRecord) -> None:
        run = self._runs[name]
        try:
            records.write(self._path(run), name, record)
            if not run.has_stated_time and self.checkpoint(run).exists():
                delete_with_parts(self.checkpoint(run))
        except OSError as error:  # A full disk must not cost the result that is in hand.
            self._session.note(
                f"Cannot write to {self._folder}: {error.strerror}. The run goes on, but a "
                "second run would have to repeat its propagations."
            )

    def _path(self, run: Propagation) -> Path:
        return self._folder / f"{digest(run.key, run.collision.job.propagation.time_au)}.json"


def _task(run: Propagation, slots: Sequence[Slot], resumes: bool) -> Task:
    demand = run.collision.demand(run.channel)
    memory = Implementation(rank_bytes=demand.rank_bytes, shared_bytes=demand.shared_bytes)
    divides = demand.work_s > _WORTH_A_CHECKPOINT_S
    slowdown = 1.0
    if divides and (nodes := node_count(slots)) > 1:
        cluster = Cluster(cores=math.ceil(len(slots) / nodes))
        slowdown = cluster.slowdown(Step.of(run.collision.shape(run.channel)))
    return Task(
        name=run.name,
        kind="propagation",
        size=demand.work_s,
        parallel_fraction=0.95 if divides else 0,
        implementations=(memory,),
        resumes=resumes,
        network_slowdown=slowdown,
    )


def _propagate(
    session: BaseSession, run: Propagation, checkpoint: Path | None, is_short: bool = False
) -> PropagationRecord:
    """A short propagation writes its checkpoint only if it is stopped."""
    analysis = run.collision.flux_analysis(run.channel, run.level)
    problem = run.collision.problem(run.channel, run.level, analysis)
    options = run.collision.options
    if checkpoint is None or is_short:
        options = replace(options, checkpoint_every_s=0)
    if checkpoint and session.comm.rank == 0:
        with suppress(OSError):  # Saving the checkpoint then fails too, and says why.
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
    goes_on = session.comm.bcast(checkpoint is not None and checkpoint.exists())
    outcome = _within_rounding(session, run.collision, problem, analysis, options, checkpoint)
    history = outcome.history
    if goes_on and problem.finished:  # A stated time may have taken it past this job's own end.
        history = analysis.until_died_away(history)
    record = records.record_of(problem, analysis, outcome, history)
    if outcome.rounded_steps:
        is_harmless = rounding.is_harmless(run.collision, problem, analysis, outcome)
        bound = rounding.bound(problem, analysis, outcome)
        record = _with_rounding(record, outcome, bound, is_harmless)
        if not is_harmless:
            session.note(
                f"parallel.bits = {options.bits} adds over a tenth to the error of P. Leave it "
                "out, and NICAN takes as many bits as the energies need."
            )
    if not (run.collision.job.sums_over_J and run.channel.J):
        record = replace(record, density=records.density_of(problem, history))
    if run.collision.job.products == "states":
        record = _with_product_states(record, run, problem, analysis, outcome.on_products)
    return record


def _within_rounding(
    session: BaseSession,
    collision: Collision,
    problem: Problem,
    analysis: FluxAnalysis,
    options: EngineSettings,
    checkpoint: Path | None,
) -> Propagated:
    """Offer the tuner as few bits as should be harmless, and start over if they were not."""
    from nican_tdwp.driver import propagate  # Levels and stored results need no Numba.

    if problem.product_points:  # Nothing bounds what rounding does to one product state.
        if options.bits not in (None, 32):
            session.note(
                f"Product states need 32 bits, so parallel.bits = {options.bits} is passed over."
            )
        options = replace(options, bits=32)
    elif options.bits is None and node_count(session.slots) > 1:
        fewest_bits = partial(rounding.fewest_bits, collision, problem, analysis)
        options = replace(options, fewest_bits=on_first(session.comm, fewest_bits))
    outcome = propagate(problem, session, options, checkpoint)
    if _are_asked_for(outcome.rounded_steps, options):
        return outcome
    if on_first(session.comm, partial(rounding.is_harmless, collision, problem, analysis, outcome)):
        return outcome
    options = replace(options, bits=options.bits or 32)
    session.note(
        f"Sending the wave function in {min(outcome.rounded_steps)} bits may have moved P by over "
        f"a tenth of its error, so the propagation starts over in {options.bits}."
    )
    return propagate(problem, session, options, checkpoint, afresh=True)


def _are_asked_for(used_bits: Iterable[int], options: EngineSettings) -> bool:
    """Fewer bits than the job states may be the tuner's, or those of an earlier run."""
    return all(bits >= (options.bits or 32) for bits in used_bits)


def _with_rounding(
    record: PropagationRecord, outcome: Propagated, bound: Array, is_harmless: bool
) -> PropagationRecord:
    engine = record.engine | {steps_key(bits): n for bits, n in outcome.rounded_steps.items()}
    engine["largest_rounding_error"] = float(np.nan_to_num(bound).max())
    engine["rounding_is_harmless"] = is_harmless
    return replace(record, probability_error=record.probability_error + bound, engine=engine)


def _with_product_states(
    record: PropagationRecord,
    run: Propagation,
    problem: Problem,
    analysis: FluxAnalysis,
    sums: Mapping[str, Array],
) -> PropagationRecord:
    """The states should add up to what the flux gives. What they miss it by is an error."""
    collision = run.collision
    incoming = collision.incoming_K(run.channel, run.level)
    highest = problem.energies.max() + problem.level_energy
    to_wave = np.where(analysis.packet.covered, 1 / (2 * np.pi * analysis.packet.amplitudes), 0)
    found = []
    for surface, points in zip(collision.product_surfaces, problem.product_points, strict=True):
        levels = product_levels(collision.reactant, surface, highest)
        wave = to_wave.reshape(-1, 1, 1, 1, 1) * sums[points.product]
        found.append(amplitudes_of(problem, surface, points, levels, incoming, wave))
    of_states = sum(each.probabilities()[0].sum(axis=1) for each in found)
    if problem.symmetric:
        of_states = 2 * of_states
    ways = (record.abstraction_probability, record.exchange_probability)
    miss = np.abs(of_states - sum(way for way in ways if way is not None))
    return replace(
        record, amplitudes=tuple(found), probability_error=record.probability_error + miss
    )

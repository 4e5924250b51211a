"""Run the commands that are missing, then try again those that failed."""

import shlex
import signal
from contextlib import suppress
from pathlib import Path, PurePath
from statistics import fmean
from typing import Any, BinaryIO

from nican.base.units import MIB, count_of
from nican.errors import InputError
from nican.protocol.work import Implementation, Task
from nican_clients import Group, Session
from nican_commands import process, records, results
from nican_commands.inputs import Input
from nican_commands.job import digest
from nican_commands.loading import Batch
from nican_commands.records import Record

_LEAST_AFTER_A_KILL_BYTES = 128 * MIB
_MORE_TRIES_FOR_MEMORY = 3
"""The kernel may kill a command early in its growth, so that twice its peak is still too little."""
_NAME_LENGTH = 160


def run(batch: Batch, session: Session) -> dict[str, Any] | None:
    """Call it on every rank alike."""
    assert session.out is not None
    out = session.out
    latest = session.on_first(lambda: records.read(out))
    missing = session.on_first(lambda: _missing(batch, latest))
    if done_before := len(batch.inputs) - len(missing):
        session.note(f"{count_of(done_before, 'command')} already done")
    with records.open_for(out, session.comm.rank) as record_file:
        runner = _Runner(batch, session, latest, record_file)
        for retry in range(batch.job.retries + 1):
            runner.run_all(missing, "retries" if retry else "commands")
            missing = [item for item in missing if latest[item.key].failure]
        for _ in range(_MORE_TRIES_FOR_MEMORY if batch.job.retries else 0):
            runner.run_all(list(filter(runner.may_fit_next_time, missing)), "retries")
    if session.comm.rank > 0:
        return None
    return results.conclude(batch, latest, done_before, out)


def _missing(batch: Batch, latest: dict[str, Record]) -> list[Input]:
    def is_done(item: Input) -> bool:
        record = latest.get(item.key)
        return record is not None and records.still_holds(
            record, batch.command(item, batch.job.cores)
        )

    return [item for item in batch.inputs if not is_done(item)]


class _Runner:
    def __init__(
        self, batch: Batch, session: Session, latest: dict[str, Record], record_file: BinaryIO
    ) -> None:
        self._batch = batch
        self._session = session
        self._latest = latest
        self._record_file = record_file
        self._ran_alone: set[str] = set()

    def may_fit_next_time(self, item: Input) -> bool:
        return self._was_killed(item) and item.key not in self._ran_alone

    def run_all(self, items: list[Input], label: str) -> None:
        """Run each once, and bring the latest records up to date on every rank."""
        if not items:
            return
        sizes = self._session.on_first(lambda: _guess_sizes(self._batch, items))
        try:
            self._map(items, sizes, label, more_memory=True)
        except InputError:
            if not any(self._was_killed(item) for item in items):
                raise
            # No node has twice what a killed command held, so each of them runs by itself.
            others = [item for item in items if not self._was_killed(item)]
            for item in filter(self._was_killed, items):
                self._ran_alone.add(item.key)
                self._map([item], sizes, label, more_memory=False)
            self._map(others, sizes, label, more_memory=False)

    def _map(
        self, items: list[Input], sizes: dict[str, float], label: str, more_memory: bool
    ) -> None:
        tasks = [self._task(item, sizes[item.key], more_memory) for item in items]
        item_of = {task.name: item for task, item in zip(tasks, items, strict=True)}
        ended = self._session.map(tasks, lambda task, on: self._run(item_of[task.name], on), label)
        self._latest.update((record.key, record) for record in ended)

    def _was_killed(self, item: Input) -> bool:
        """By SIGKILL, as the kernel does when memory runs out, and not for its time limit."""
        before = self._latest.get(item.key)
        if before is None or before.exit_code not in (-signal.SIGKILL, 128 + signal.SIGKILL):
            return False
        return not before.failure.startswith(process.TOO_LATE)

    def _task(self, item: Input, size: float, more_memory: bool) -> Task:
        """The manager learns a factor on the time and the memory of each kind of task.

        So tasks whose estimates come from different sources are of different kinds.
        """
        batch = self._batch
        memory_bytes = batch.memory_bytes(item)
        source = [item.expected_s is None, item.memory_bytes is None, batch.job.memory_mib]
        if more_memory and self._was_killed(item):
            held_bytes = max(self._latest[item.key].peak_bytes, _LEAST_AFTER_A_KILL_BYTES)
            memory_bytes = max(memory_bytes, 2 * held_bytes)
            source.append(True)
        kind = digest([batch.fingerprint, batch.job.cores, source])[:12]
        return Task(
            name=f"{item.name[-_NAME_LENGTH:]} ({item.key[:12]})",
            kind=f"{PurePath(batch.job.command[0]).name[:100]} {kind}",
            size=size,
            implementations=(Implementation(rank_bytes=memory_bytes),),
        )

    def _run(self, item: Input, group: Group) -> Record:
        assert group.out is not None
        command = self._batch.command(item, group.threads)
        key = item.key
        before = self._latest.get(key)
        tries = before.tries + 1 if before else 1
        if before and not before.failure:  # If this try is cut short, its output must not count.
            unfinished = before.model_copy(update={"tries": tries, "failure": "did not end"})
            records.append(self._record_file, unfinished)
        node = group.slots[0].node
        with Path(group.out, records.log_name(item)).open("ab", buffering=0) as log:
            log.write(f"== try {tries} on {node}: {shlex.join(command.arguments)}\n".encode())
            ending = process.run(command, log, self._batch.job.time_limit_s, group)
            if ending.failure:
                log.write(f"\n== it {ending.failure}\n".encode())
        group.report_peak(ending.peak_bytes)
        stamps = [records.stamp(path) for path in command.reads]
        record = Record(key=key, tries=tries, node=node, inputs=stamps, **ending._asdict())
        records.append(self._record_file, record)
        return record


def _guess_sizes(batch: Batch, items: list[Input]) -> dict[str, float]:
    """By key. Without a stated time, a larger file is taken to need longer, and starts first."""
    lengths = {}
    for item in items:
        if item.file is not None:
            with suppress(OSError):
                lengths[item.key] = 1 + (batch.home_folder / item.file).stat().st_size
    mean_length = fmean(lengths.values()) if lengths else 1.0
    return {
        item.key: item.expected_s or lengths.get(item.key, mean_length) / mean_length
        for item in items
    }

"""Each rank writes its own part of a checkpoint, and any ranks go on from those."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nican.base import cache
from nican.errors import InputError
from nican_clients import Session
from nican_tdwp.driver import propagate
from nican_tdwp.engine.layout import deal
from nican_tdwp.engine.settings import EngineSettings
from nican_tdwp.engine.storage import parts, tilefile
from nican_tdwp.engine.storage.checkpoint import Checkpoint
from nican_tdwp.engine.storage.part_names import parts_of
from nican_tdwp.engine.storage.tilefile import Divided
from nican_tdwp.scattering.loading import load_problem
from places import STORED
from tdwp_dense import assert_same_history, toy_problem
from tdwp_ranks import on_ranks


def run(problem, comm, path):
    return propagate(problem, Session.unmanaged(comm, None), EngineSettings(), path)


def resumed_by_any_ranks(comm, folder):
    problem, path = toy_problem(L=1, steps=12), folder / "state.h5"
    whole = propagate(problem, Session.alone()).history
    cache._WORTH_KEEPING_S, cache._DISK_BYTES_PER_SECOND = 0, 1e99
    shutil.rmtree(cache.path_of("tdwp/potentials").parent, ignore_errors=True)
    comm.Barrier()
    run(replace(problem, steps=4), comm, path)
    comm.Barrier()
    assert len(parts_of(path)) == 3
    assert len(list(cache.path_of("tdwp/potentials").parent.glob("*.part-*"))) == 3
    pair = comm.Split(comm.rank // 2)
    if comm.rank < 2:
        assert run(replace(problem, steps=8), pair, path).details["potential_cached"]
    if comm.rank == 0:
        assert len(parts_of(path)) == 2
        part = parts_of(path)[0]
        before = part.read_bytes()
        for damaged in (before[:-1], bytes([before[0] ^ 1]) + before[1:]):
            part.write_bytes(damaged)
            with pytest.raises(InputError, match="is damaged"):
                propagate(problem, Session.alone(), EngineSettings(), path)
        part.write_bytes(before)
        outcome = propagate(problem, Session.alone(), EngineSettings(), path)
        assert_same_history(outcome.history, whole)
        assert not parts_of(path)


def numbered(comm, version, shares):
    """Two arrays of 7 and 5 tiles, which tell their version and place."""
    arrays = {}
    for name, count, dtype in (("first", 7, "c8"), ("second", 5, "f4")):
        owners = deal(count, shares)
        whole = version + np.arange(count * 6).reshape(count, 2, 3).astype(dtype)
        arrays[name] = Divided(whole[owners[comm.rank]], owners)
    return arrays


def stored_version(comm, path, shares=(1, 0, 2)):
    version = int(tilefile.read_small(comm, path).attributes["version"])
    found, wanted = (numbered(comm, each, shares[: comm.size]) for each in (-99, version))
    assert parts.read(comm, path, found) is None
    for name in wanted:
        np.testing.assert_array_equal(found[name].own, wanted[name].own)
    return version


def write(comm, path, version):
    return parts.write(comm, path, numbered(comm, version, (1, 1, 1)), {}, {"version": version})


def whole_at_every_moment(comm, folder):
    """A kill leaves the folder as it is at that moment, so copies of it stand for kills."""
    from mpi4py import MPI

    path = folder / "live" / "state.h5"
    write(comm, path, 1)
    comm.Barrier()
    copies = []

    def copying_first(function):
        def wrapped(*arguments, **keys):
            copies.append(folder / f"copy-{comm.rank}-{len(copies)}")
            copies[-1].mkdir()
            for file in path.parent.iterdir():
                shutil.copy(file, copies[-1])
            return function(*arguments, **keys)

        return wrapped

    with pytest.MonkeyPatch.context() as patch:
        # Only rank 0 renames and deletes, and the others' parts are synced before it does.
        steps = [(Path, "unlink"), (Path, "replace"), (Path, "touch")] if comm.rank == 0 else []
        for owner, name in [(os, "fsync"), *steps]:
            patch.setattr(owner, name, copying_first(getattr(owner, name)))
        assert write(comm, path, 2) is None
    versions = [stored_version(MPI.COMM_SELF, copy / path.name) for copy in copies]
    assert versions == sorted(versions)
    assert set(versions) == ({1, 2} if comm.rank == 0 else {1})
    # What a killed run left goes at the next writing.
    killed = comm.bcast(copies[1] if comm.rank == 0 else None) / path.name
    write(comm, killed, 3)
    assert stored_version(comm, killed) == 3
    assert len(list(killed.parent.iterdir())) == 4


def one_disk_is_full(comm, folder):
    path = folder / "full" / "state.h5"
    write(comm, path, 1)

    def refuse(_):
        raise OSError(28, "")

    with pytest.MonkeyPatch.context() as patch:
        if comm.rank == 2:
            patch.setattr(os, "fsync", refuse)
        assert write(comm, path, 2) == "No space left on device"
    assert stored_version(comm, path) == 1
    assert len(parts_of(path)) == 3


def no_common_file_system(comm, folder):
    """For the last rank, the same path names another place."""
    for node in "ab":
        (folder / node).mkdir(exist_ok=True)
    path = Path("state.h5")
    os.chdir(folder / "a")
    write(comm, path, 1)
    os.chdir(folder / "aab"[comm.rank])
    assert stored_version(comm, path) == 1
    assert write(comm, path, 2) is None
    assert stored_version(comm, path) == 2
    assert os.listdir(folder / "a") == ["state.h5"]  # noqa: PTH208
    assert not any((folder / "b").iterdir())


def in_parts(comm, folder):
    parts.WORTH_PARTS_BYTES = 0
    resumed_by_any_ranks(comm, folder)
    for check in (whole_at_every_moment, one_disk_is_full, no_common_file_system):
        comm.Barrier()
        check(comm, folder)


def test_checkpoints_in_parts(tmp_path):
    on_ranks(3, in_parts, tmp_path)


def test_a_stored_checkpoint_in_parts_resumes(tmp_path):
    """Two ranks wrote the sample at step 47 of 90. Never remake it: users have such files."""
    problem = load_problem(STORED / "tdwp-checkpoint-1.toml")
    shutil.copytree(STORED / "tdwp-checkpoint-3", tmp_path, dirs_exist_ok=True)
    session, notes = Session.alone(), []
    session.note = notes.append
    resumed = propagate(problem, session, EngineSettings(), tmp_path / "checkpoint.h5")
    assert "going on from step 47" in notes
    assert_same_history(resumed.history, propagate(problem, Session.alone()).history, 1e-3)


@pytest.mark.parametrize(
    ("sample", "rounded_steps", "fewest_bits"),
    [("tdwp-checkpoint-3", {}, 32), ("tdwp-checkpoint-4", {16: 10, 20: 20}, 20)],
)
def test_stored_checkpoints_tell_their_rounding(sample, rounded_steps, fewest_bits):
    problem = load_problem(STORED / "tdwp-checkpoint-1.toml")
    progress = Checkpoint(
        Session.alone().comm, STORED / sample / "checkpoint.h5", problem
    ).progress()
    assert progress.rounded_steps == rounded_steps
    assert progress.fewest_bits == fewest_bits

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nican_fmo
from nican.errors import InputError
from nican_fmo.resources.store import Store
from places import STORED

SAMPLE = STORED / "fmo-1.tasks"
"""What version 1 stored for `run_sample`. Every later release must read it, so never remake it."""
SAMPLE_ENERGIES = {
    "fmo1_rhf": -108.565140393501,
    "fmo2_rhf": -108.564842341632,
    "fmo3_rhf": -108.564843020665,
    "fmo1_mp2": -108.778459536601,
    "fmo2_mp2": -108.778243739657,
    "fmo3_mp2": -108.778244959982,
}
"""What release 0.1.0 summed from those records. They test the reading, and not the chemistry."""


def run_sample(out):
    """Hydrogen fluoride with d functions, two near heliums and a far one: each kind of task."""
    positions = [[0, 0, 0], [0.3, 0.4, 0.8], [1.0, 1.2, 2.6], [-2.4, 0.9, 0.5], [9, 0, 0]]
    return nican_fmo.run(["F", "H", "He", "He", "He"], positions, method="mp2", order=3, out=out)


def fill(folder):
    store = Store(folder, "job", "basis", print)
    for number in range(3):
        store.put(f"task {number}", {"energy": 0.1 * number, "atoms": np.arange(number)})
    store.close()
    return next(folder.iterdir())


def found(folder, note=print):
    store = Store(folder, "job", "basis", note)
    store.scan()
    records = {number: store.get(f"task {number}") for number in range(3)}
    for number, record in records.items():
        if record:
            assert record["energy"] == 0.1 * number
            assert record["atoms"].tolist() == list(range(number))
    return [number for number, record in records.items() if record]


def test_store_cut_off_anywhere_keeps_its_whole_records(tmp_path):
    path = fill(tmp_path)
    whole, counts = path.read_bytes(), []
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        counts.append(len(found(tmp_path)))
    assert counts == sorted(counts)
    assert counts[-2:] == [2, 3]


def test_store_never_returns_a_damaged_record(tmp_path):
    path = fill(tmp_path)
    whole = path.read_bytes()
    for at in range(whole.index(b"\n") + 1, len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        notes = []
        intact = found(tmp_path, notes.append)
        assert at < len(whole) - 24 or "damaged" in notes[0]
        assert at < len(whole) - 24 or intact == [0, 1]


def test_a_lost_block_anywhere_before_the_last_record_is_named(tmp_path):
    path = fill(tmp_path)
    whole = path.read_bytes()
    for at in range(whole.rindex(b'{"task"') - 32):
        path.write_bytes(whole[:at] + bytes(32) + whole[at + 32 :])
        notes = []
        assert len(found(tmp_path, notes.append)) < 3
        assert f"{path} is damaged" in notes[0]


def test_version_1_opens_whole(tmp_path):
    (tmp_path / "tasks").mkdir()
    copy = Path(shutil.copy(SAMPLE, tmp_path / "tasks"))
    assert run_sample(tmp_path).energies == pytest.approx(SAMPLE_ENERGIES, abs=1e-11)
    assert list(copy.parent.iterdir()) == [copy]  # Nothing had to be computed.
    header = json.loads(copy.read_bytes().partition(b"\n")[0])
    store = Store(copy.parent, header["fingerprint"], header["basis"], print)
    store.scan()
    sweeps = range(1, store.get("sweeps")["count"] + 1)
    assert all(store.get(f"sweep {n}: monomer {k}") for n in sweeps for k in (1, 2, 3, 4))


@pytest.mark.parametrize("task", ["sweep 3: monomer 2", "monomers: monomer 1", "trimers: trimer"])
def test_version_1_resumes_from_any_phase(task, tmp_path):
    whole = SAMPLE.read_bytes()
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks" / SAMPLE.name).write_bytes(whole[: whole.index(task.encode())])
    assert run_sample(tmp_path).energies == pytest.approx(SAMPLE_ENERGIES, abs=1e-8)
    [added] = set((tmp_path / "tasks").iterdir()) - {tmp_path / "tasks" / SAMPLE.name}
    assert b"sweep 2:" not in added.read_bytes()


def test_last_sweep_is_repeated_if_it_is_damaged(tmp_path):
    damaged = bytearray(SAMPLE.read_bytes())
    damaged[damaged.index(b'{"task": "sweeps"') - 1] ^= 1
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks" / SAMPLE.name).write_bytes(damaged)
    assert run_sample(tmp_path).energies == pytest.approx(SAMPLE_ENERGIES, abs=1e-8)


def test_store_of_another_job_basis_or_release_is_refused(tmp_path):
    path = fill(tmp_path)
    with pytest.raises(InputError, match="another job"):
        Store(tmp_path, "other", "basis", print).scan()
    with pytest.raises(InputError, match="other tables for this basis"):
        Store(tmp_path, "job", "revised", print).scan()
    path.write_bytes(path.read_bytes().replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(InputError, match="release"):
        Store(tmp_path, "job", "basis", print).scan()

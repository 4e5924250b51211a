"""A folder of release 0.1.0 resumes with the charges and hybrids that it began with."""

import json
import shutil
from pathlib import Path

import pytest

import nican_fmo
from nican.errors import InputError
from nican.runs.submission import RunRequest, prepare
from places import STORED

SAMPLE = STORED / "fmo-choices-1"
"""0.1.0 stopped after one monomer, the hydroxide. Every later release must resume it, so never
remake it. Today's rules ask for two of its charges, and twist its hybrids otherwise."""
KEYS = {"cut_bonds": [[1, 2]], "order": 1}
SETTINGS = ("cut_bonds=[[1, 2]]", "order=1")
FIRST_RELEASES_ENERGY = -664.9973766338098


@pytest.mark.slow
def test_the_run_ends_with_the_first_releases_energy(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "run")
    for _ in range(2):  # The second time, today's tasks lie beside the old ones.
        result = nican_fmo.run(folder / "ions.xyz", out=folder, **KEYS)
        assert [fragment.charge for fragment in result.system.fragments] == [0, 0, -1, -2]
        assert result.energy == pytest.approx(FIRST_RELEASES_ENERGY, abs=1e-6)
        assert "0.1.0 began this run" in result.system.notes[0]


def test_the_same_command_finds_its_old_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    request = RunRequest([SAMPLE / "ions.xyz"], SETTINGS)
    with pytest.raises(InputError, match="radical"):
        prepare(request)
    header = (SAMPLE / "tasks" / "first.tasks").read_bytes().split(b"\n")[0]
    fingerprint = json.loads(header)["fingerprint"]
    folder = shutil.copytree(SAMPLE, Path("nican-runs", f"ions-{fingerprint[:8]}"))
    [run] = prepare(request)
    assert (run.folder.path, run.plan.fingerprint) == (folder, fingerprint)


@pytest.mark.parametrize("setting", ["basis=sto-3g", "fragment_charges.4=0", "charge=-1"])
def test_another_job_does_not_take_its_charges_from_the_folder(tmp_path, setting):
    folder = shutil.copytree(SAMPLE, tmp_path / "run")
    with pytest.raises(InputError, match="radical"):
        prepare(RunRequest([SAMPLE / "ions.xyz"], (*SETTINGS, setting), out=folder))

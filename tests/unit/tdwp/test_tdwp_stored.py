"""Run folders that earlier releases wrote, which every later one must open."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest

import nican_tdwp
from nican.base.config import read_toml
from nican.errors import InputError
from nican.runs.run_folder import RunFolder
from nican_tdwp import driver, planning
from nican_tdwp.numerics import accuracy
from nican_tdwp.numerics.stored import StoredNumerics
from nican_tdwp.present.output import write_outputs
from nican_tdwp.scattering import records
from places import STORED
from tdwp_jobs import atoms, h3, study

MAIN_KEYS = {"levels": "levels_cm1", "probability": "probability", "rate": "rate_cm3_per_s"}


@pytest.fixture(params=MAIN_KEYS)
def folder(request, tmp_path):
    return shutil.copytree(STORED / f"tdwp-{request.param}-1", tmp_path / "run")


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def contents(path):
    """Every attribute and dataset of an HDF5 file, by its path."""
    found = {}

    def add(name, item):
        found.update({f"{name}@{key}": value for key, value in item.attrs.items()})
        if isinstance(item, h5py.Dataset):
            found[name] = item[()]

    with h5py.File(path) as file:
        add("", file)
        file.visititems(add)
    return found


def test_the_report_shows_a_stored_run(folder, nican):
    done = nican("report", folder)
    assert done.returncode == 0, done.stderr
    result, page = result_in(folder), (folder / "report.html").read_text()
    form = {"levels": ".3f", "probability": ".5g", "rate": ".3e"}[result["compute"]]
    assert format(result[MAIN_KEYS[result["compute"]]][-1], form) in page
    assert "image/svg+xml" in page


def test_hdf5_still_holds_all_that_it_held(folder):
    result, before = result_in(folder), contents(folder / "result.h5")
    key = MAIN_KEYS[result["compute"]]
    assert before[f"state_1/{key}"].tolist() == result[key]
    assert json.loads(before["state_1@job"]) == result["job"]
    write_outputs(result, folder)
    now = contents(folder / "result.h5")
    for name in before.keys() - {"@version"}:
        np.testing.assert_equal(now[name], before[name], err_msg=name)


def test_a_stored_job_finds_its_folder_and_its_finished_propagations(folder, monkeypatch):
    monkeypatch.delattr(driver, "propagate")
    result, marker = result_in(folder), json.loads((folder / "run.json").read_text())
    job = read_toml(folder / "job.toml")["tdwp"]
    assert planning.plan(study(job), detailed=False).fingerprint == marker["fingerprint"]
    key = MAIN_KEYS[result["compute"]]
    again = nican_tdwp.run(job, out=folder)
    assert again.data[key] == pytest.approx(result[key], rel=1e-9, abs=0)


def test_version_2_of_the_records_and_of_the_checkpoint_resume(tmp_path, monkeypatch, caplog):
    folder = shutil.copytree(STORED / "tdwp-probability-2", tmp_path / "run")
    expected = RunFolder(folder).result()["probability"]
    with monkeypatch.context() as patch:
        patch.delattr(driver, "propagate")
        assert nican_tdwp.run(folder / "job.toml", out=folder).probability.tolist() == expected

    job = read_toml(folder / "job.toml")["tdwp"]
    job["propagation"]["time_au"] += 200
    extended = nican_tdwp.run(job, out=folder)
    assert "going on from step 200" in caplog.messages
    # In single precision, whole runs on two kinds of processor differ by up to 1.2e-6.
    assert extended.probability == pytest.approx(nican_tdwp.run(job).probability, abs=3e-6)


def test_a_script_does_not_write_over_another_jobs_results(folder):
    before = (folder / "result.h5").read_bytes()
    with pytest.raises(InputError, match="another job"):
        nican_tdwp.run(folder / "job.toml", potential_cap_ev=4.321, out=folder)
    assert (folder / "result.h5").read_bytes() == before


def test_a_propagation_from_a_later_release_is_refused_and_kept(tmp_path):
    folder = shutil.copytree(STORED / "tdwp-probability-1", tmp_path / "run")
    (path,) = (folder / "tasks").iterdir()
    later = json.dumps({"format": 99, "other": "keys"})
    path.write_text(later)
    with pytest.raises(InputError, match="later NICAN"):
        nican_tdwp.run(folder / "job.toml", out=folder)
    assert path.read_text() == later


def test_a_changed_digit_in_a_propagations_file_is_noticed(tmp_path):
    (old,) = (STORED / "tdwp-probability-1" / "tasks").iterdir()
    path, notes = tmp_path / "task.json", []
    record = records.read(old, notes.append)
    records.write(path, "a name", record)
    assert records.read(path, notes.append).probability.tolist() == record.probability.tolist()
    assert records.read(tmp_path / "not yet there", notes.append) is None
    assert not notes
    value = record.probability[-1]
    path.write_text(path.read_text().replace(str(value), str(value + 0.01)))
    assert records.read(path, notes.append) is None
    assert f"{path} is damaged" in notes[0]


@pytest.mark.slow
def test_a_folder_whose_numerics_the_first_release_chose_goes_on_with_them(tmp_path, monkeypatch):
    """The expected values are that release's own, for J up to 1 and up to 2."""
    folder = shutil.copytree(STORED / "tdwp-chosen-1", tmp_path / "run")
    planned = planning.plan(study(read_toml(folder / "job.toml")["tdwp"]), detailed=False)
    assert planned.demand_in(folder).shared_bytes > planned.demand.shared_bytes
    with monkeypatch.context() as patch:
        patch.delattr(driver, "propagate")
        stored = nican_tdwp.run(folder / "job.toml", out=folder)
    assert stored.cross_section_bohr2 == pytest.approx([0.017161167808929, 0.20835221068137])
    further = nican_tdwp.run(folder / "job.toml", J_max=2, out=folder)
    assert further.cross_section_bohr2 == pytest.approx([0.0262026, 0.409789], rel=1e-4)
    assert len(list((folder / "tasks").iterdir())) == 3


def test_the_third_edition_keeps_its_shorter_interaction_region():
    today = study(h3(atoms=atoms(*"DHH"), products="states", accuracy="high"))
    third = replace(today, stored=StoredNumerics(rules=3, jobs=[]))
    lengths = [
        each.resolved[0].grid.R.interaction_points * each.resolved[0].grid.R.spacing
        for each in (third, today)
    ]
    R3_end = today.resolved[0].grid.R3.range_bohr[1]
    assert lengths[0] < R3_end / 2 + 1.4 < lengths[1]  # Where HD is, at the absorber's end.


def test_a_folder_keeps_its_numerics_when_the_rules_change(tmp_path, monkeypatch):
    job = h3(accuracy="draft", pilot=False)
    first = nican_tdwp.run(job, out=tmp_path)
    rules = accuracy._THREE_ATOMS
    monkeypatch.setitem(rules, "draft", replace(rules["draft"], phase_per_step=0.4))
    monkeypatch.delattr(driver, "propagate")
    assert nican_tdwp.plan(job)["job"]["propagation"] != first.data["job"]["propagation"]
    assert nican_tdwp.run(job, out=tmp_path).data["probability"] == first.data["probability"]
    (tmp_path / "numerics.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="later NICAN"):
        nican_tdwp.run(job, out=tmp_path)

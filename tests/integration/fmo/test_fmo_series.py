"""Series of ligands and of frames, on hosts of a few waters."""

import csv
import json
import re

import gemmi
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nican_fmo
from nican.errors import InputError
from nican_fmo.model.results import KCAL_PER_HARTREE
from nican_fmo.present.ligands.files import file_stems
from nican_fmo.running import series as running
from places import EXAMPLES

WATER = np.array([[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]])
CHAIN = (
    ["O", "H", "H"] * 6,
    np.vstack([WATER + np.array([2.9 * k, 0, 0]) for k in (0, 1, 2, 3, 4, 12)]),
)
"""Five waters in a row, and one far beyond."""
KEYS = {"basis": "sto-3g"}
AWKWARD = '=HYPERLINK("x");<script>$\\frac$ ../a'


def sdf(name, atoms, bonds=(), charge=0):
    lines = [name, "  test              3D", ""]
    lines.append(f"{len(atoms):3}{len(bonds):3}  0  0  0  0  0  0  0  0999 V2000")
    lines += [f"{x:10.4f}{y:10.4f}{z:10.4f} {symbol:3} 0  0" for symbol, x, y, z in atoms]
    lines += [f"{one:3}{other:3}  1  0" for one, other in bonds]
    lines += [f"M  CHG  1   1{charge:4}"] if charge else []
    return "\n".join([*lines, "M  END", "$$$$", ""])


def hydrogen_fluoride(name, x=-1.8):
    return sdf(name, [("F", x - 0.92, 0, 0.1), ("H", x, 0, 0.1)], [(1, 2)])


LITHIUM = sdf("lithium", [("Li", -1.9, 0, 0.2)], charge=1)


@pytest.fixture
def host(tmp_path):
    rows = [f"{symbol} {x} {y} {z}" for symbol, (x, y, z) in zip(*CHAIN, strict=True)]
    (tmp_path / "host.xyz").write_text("\n".join([str(len(rows)), "", *rows]))
    return tmp_path / "host.xyz"


def ligands(folder, *blocks):
    (folder / "poses.sdf").write_text("".join(blocks))
    return folder / "poses.sdf"


@pytest.mark.parametrize(
    "more",
    [{"method": "mp2"}, {"solvent": "water"}, {"dispersion": "d3bj", "counterpoise": True}],
    ids=["mp2", "water", "corrections"],
)
def test_each_ligand_has_the_pair_energies_of_its_whole_complex(more, tmp_path):
    poses = ligands(tmp_path, hydrogen_fluoride("acid"), LITHIUM)
    series = nican_fmo.run_series(*CHAIN, ligands=poses, **KEYS, **more)
    for entry in series.entries:
        system = entry.system
        whole = nican_fmo.run(
            system.numbers,
            system.positions_angstrom,
            charges=[0] * 6 + [system.charge],
            fragments=[[atom + 1 for atom in each.atoms] for each in system.fragments],
            **KEYS,
            **more,
        )
        wanted = whole.pairs.crossing([6]).total
        assert entry.pairs.total == pytest.approx(wanted, abs=0.002 / KCAL_PER_HARTREE)
    assert series.entries[0].solved_monomers < 4 * 7  # That is less than four whole sweeps.


def test_a_field_that_partial_sweeps_do_not_settle_gets_whole_ones(tmp_path, monkeypatch):
    poses = ligands(tmp_path, LITHIUM)
    [usual] = nican_fmo.run_series(*CHAIN, ligands=poses, **KEYS).entries
    monkeypatch.setattr(running, "_MOST_PARTIAL_SWEEPS", 1)
    [mixed] = nican_fmo.run_series(*CHAIN, ligands=poses, **KEYS).entries
    assert mixed.solved_monomers > usual.solved_monomers
    assert mixed.pairs.total == pytest.approx(usual.pairs.total, abs=2e-6)


def test_binding_energy_is_the_difference_of_three_runs(tmp_path):
    keys = {**KEYS, "solvent": "water"}
    elements = [*CHAIN[0][:6], "Li"]
    positions = np.vstack([CHAIN[1][:6], [-1.9, 0, 0.2]])
    named = nican_fmo.run(elements, positions, ligand=3, binding=True, **keys)
    apart = [nican_fmo.run(elements[part], positions[part], **keys) for part in np.s_[:6, 6:]]
    assert sum(named.binding) == pytest.approx(
        named.energy - sum(r.energy for r in apart), abs=3e-6
    )
    assert named.binding.polarisation != 0
    assert named.binding.desolvation > 0 > named.binding.interaction
    poses = ligands(tmp_path, LITHIUM)
    series = nican_fmo.run_series(elements[:6], positions[:6], ligands=poses, binding=True, **keys)
    assert series.entries[0].binding == pytest.approx(named.binding, abs=1e-6)
    assert series.entries[0].energy == pytest.approx(named.energy, abs=1e-6)


def test_a_ligand_that_fails_is_skipped_and_tried_again(tmp_path):
    """The first run stores the host's sweeps, so only the new ligand meets the limit."""
    poses = ligands(tmp_path, sdf("far", [("He", 0, 900, 0)]))
    keys = {"ligands": poses, "out": tmp_path / "out", **KEYS}
    nican_fmo.run_series(*CHAIN, **keys)
    ligands(tmp_path, LITHIUM, sdf("far", [("He", 0, 900, 0)]))
    failed, done = nican_fmo.run_series(*CHAIN, scf={"max_sweeps": 1}, **keys).entries
    assert "did not settle" in failed.error
    assert failed.pairs is None
    assert done.error is None
    assert nican_fmo.run_series(*CHAIN, **keys).entries[0].error is None


def test_from_the_command_line_to_the_report(nican, host, tmp_path):
    clash = hydrogen_fluoride("clash", x=0.1)
    ligands(tmp_path, hydrogen_fluoride(AWKWARD), clash, "garbled\n$$$$\n")
    command = ["run", host, "--set", "ligands=poses.sdf", "--set", "basis=sto-3g", "--out", "out"]
    first = nican(*command, "--ranks", 2)
    assert first.returncode == 2, first.stderr
    assert "2 of 3 were skipped" in first.stderr
    assert "Skipped clash" in first.stdout

    ligands(tmp_path, LITHIUM, hydrogen_fluoride(AWKWARD), hydrogen_fluoride("again"))
    second = nican(*command, "--ranks", 1, "--json")
    assert second.returncode == 0, second.stderr
    result = json.loads(second.stdout)
    assert result["counts"]["computed"] == 1
    assert [ligand["charge"] for ligand in result["ligands"]] == [1, 0, 0]

    out = tmp_path / "out"
    assert '"ligand 1 (lithium)"' in (out / "trace.jsonl").read_text()
    heading, nearest, *_ = csv.reader((out / "ligands.csv").read_text().splitlines())
    assert heading[3:] == ["lithium", f"'{AWKWARD}", "again"]
    strongest = result["ligands"][0]["ranking"][0]
    assert float(nearest[3]) == pytest.approx(strongest["total_kcal"], abs=1e-4)
    assert strongest["distance_angstrom"] == pytest.approx(np.hypot(1.9, 0.2), abs=0.01)
    atom = gemmi.read_structure(str(out / "ligands" / "lithium.pdb"))[0][0][0][0]
    assert atom.b_iso == pytest.approx(strongest["total_kcal"], abs=0.06)
    script = out / "ligands" / "HYPERLINK_x_script_frac_a.pml"
    assert "<" not in script.read_text()

    assert nican("report", "out").returncode == 0
    page = (out / "report.html").read_text()
    assert "<script>" not in page
    assert (
        page.index("lithium") < page.index("<img") < page.index("The job") < page.index("Tasks on")
    )


def test_frames_give_a_mean_and_a_spread(nican, tmp_path):
    distances = 2.8, 3.0, 3.4
    frames = [np.vstack([WATER, WATER + np.array([far, 0, 0])]) for far in distances]
    lines = [
        ["6", "", *(f"{s} {x} {y} {z}" for s, (x, y, z) in zip("OHHOHH", frame, strict=True))]
        for frame in frames
    ]
    (tmp_path / "md.xyz").write_text("\n".join(line for frame in lines for line in frame))
    settings = ["--set", "models=all", "--set", "ligand=2", "--set", "basis=sto-3g"]
    done = nican("run", "md.xyz", *settings, "--out", "out", "--json")
    assert done.returncode == 0, done.stderr
    [mean] = json.loads(done.stdout)["ligand"]["ranking"]
    alone = [nican_fmo.run([*"OHHOHH"], frame, **KEYS).pairs.total[0] for frame in frames]
    assert mean["total_kcal"] == pytest.approx(KCAL_PER_HARTREE * np.mean(alone), abs=1e-5)
    assert mean["sd_kcal"] == pytest.approx(KCAL_PER_HARTREE * np.std(alone, ddof=1), abs=1e-5)
    assert nican("report", "out").returncode == 0


@given(st.lists(st.text(max_size=80) | st.sampled_from(["a", "A", "a_2", "..", "-"]), max_size=8))
def test_any_names_give_distinct_and_plain_file_names(names):
    stems = file_stems(names)
    assert len({stem.lower() for stem in stems}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9][\w-]{0,70}", stem, re.ASCII) for stem in stems)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ligands": EXAMPLES / "ligands.sdf", "ligand": "MOH"}, "Set only one"),
        ({"ligands": EXAMPLES / "ligands.sdf", "order": 3}, "trimers"),
        ({"ligands": EXAMPLES / "ligands.sdf", "models": "all"}, "cannot go with"),
        ({"ligands": EXAMPLES / "water3.xyz"}, "sdf or"),
        ({"models": "all"}, "needs a ligand"),
        ({"models": "1-3", "ligand": "MOH"}, "names 2"),
        ({"binding": True, "ligand": "MOH", "pairs": "ligand"}, "its defaults"),
        ({"binding": True, "ligand": "SER"}, "a bond joins"),
    ],
)
def test_what_cannot_work_is_refused_before_computing(keys, message):
    with pytest.raises(InputError, match=message):
        nican_fmo.plan(EXAMPLES / "peptide.pdb", **keys)

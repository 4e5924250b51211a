"""JSON, CSV, tables and figures, from made-up energies."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

from nican.base.views import Table
from nican.solver import Source
from nican_fmo.loading import from_arrays, from_file, load
from nican_fmo.model.results import KCAL_PER_HARTREE, Pairs, Result
from nican_fmo.plugin import figures
from nican_fmo.present import output
from nican_fmo.present.pages import show_result
from nican_fmo.present.views import show_system
from places import EXAMPLES

AWKWARD = ["=1+1", "<script>", "$\\nothing$", 'a,"b"', "-x", "é"]


def made_up(system):
    """Pair i, j has ES = -(10 i + j), EX = 1 and CT+mix = -0.5 kcal/mol, counting from 1."""
    count = len(system.fragments)
    fragments = np.column_stack(np.triu_indices(count if system.order > 1 else 0, 1))
    ones = np.ones(len(fragments))
    kcal = [-((fragments + 1) @ (10, 1)), ones, -0.5 * ones, 0 * ones]
    pairs = Pairs(
        fragments,
        np.diff(fragments)[:, 0] * 1.0,
        *np.divide(kcal, KCAL_PER_HARTREE),
        0.01 * ones,
        0 * ones,
        0 * ones,
    )
    charges = np.zeros(len(system.numbers))
    return Result(system, {"fmo1_rhf": -1.0}, np.zeros(count), pairs, charges, np.ones(3))


def peptide(**keys):
    return made_up(from_file(EXAMPLES / "peptide.pdb", **keys))


def tables(views):
    return [view for view in views if isinstance(view, Table)]


def test_bonded_pairs_are_marked_and_kept_out_of_sums_and_rankings():
    result = output.result_json(peptide(ligand="SER"))
    json.dumps(result, allow_nan=False)
    assert [pair["fragments"] for pair in result["pairs"] if pair["bonded"]] == [[1, 2], [2, 3]]
    assert result["pairs"][1]["total_kcal"] == pytest.approx(-12.5)
    assert result["interactions"]["ex_kcal"] == pytest.approx(13)
    assert result["ligand"]["bonded_to"] == [1, 3]
    assert [entry["name"] for entry in result["ligand"]["ranking"]] == ["HOH-6", "HOH-5", "MOH-4"]
    assert result["ligand"]["es_kcal"] == pytest.approx(-75)
    assert result["atoms"][1] == {
        "number": 2,
        "element": "C",
        "name": "CA",
        "residue": "GLY-1",
        "mulliken_charge": 0,
    }


def test_a_ligand_of_several_fragments_adds_up():
    ranking = output.result_json(peptide(ligand=[4, 6]))["ligand"]["ranking"]
    assert [entry["fragment"] for entry in ranking] == [5, 3, 2, 1]
    assert [entry["es_kcal"] for entry in ranking] == pytest.approx([-101, -70, -50, -30])
    assert [entry["charge_transfer"] for entry in ranking] == pytest.approx([0, 0.02, 0.02, 0.02])


def test_the_csv_keeps_text_as_text_and_bonds_out_of_its_columns(tmp_path):
    result = peptide(names=AWKWARD)
    output.write_pairs_csv(result, tmp_path / "pairs.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "pairs.csv").read_text("utf-8"))))
    assert [row["name_2"] for row in rows[:5]] == [*AWKWARD[1:4], "'-x", "é"]
    first = rows[0]
    assert (first["name_1"], first["bonded"], first["total_kcal"]) == ("'=1+1", "true", "")
    assert float(first["bonded_total_kcal"]) == -11.5
    total = sum(float(row["total_kcal"] or 0) for row in rows)
    assert total == pytest.approx(output.result_json(result)["interactions"]["total_kcal"])


@pytest.mark.parametrize("name", ["water3.toml", "water16.toml", "peptide.toml", "water3.inp"])
def test_the_resolved_job_repeats_the_system(name):
    system = from_file(EXAMPLES / name)
    job = json.loads(json.dumps(output.system_json(system)["job"]))
    again = load(Source(Path("elsewhere/job.toml"), job))
    assert (again.fingerprint(), again.fragments) == (system.fingerprint(), system.fragments)
    assert again.ligand == system.ligand


def test_many_pairs_stay_readable():
    result = made_up(from_arrays(["He", "Ne"] * 350, np.outer(range(700), [3, 0, 0])))
    described = output.result_json(result)
    listed = {tuple(pair["fragments"]) for pair in described["pairs"]}
    assert described["pair_count"] == 244_650
    assert len(listed) < 2400
    assert {(1, 3), (680, 700)} <= listed
    assert described["interactions"]["ex_kcal"] == pytest.approx(244_650)
    assert max(len(t.rows) for t in tables(show_result(described) + show_system(described))) <= 40
    assert figures(described)[0].axes[0].images[0].get_array().shape == (350, 350)


def test_like_fragments_share_a_row():
    (table,) = tables(show_system(output.system_json(from_file(EXAMPLES / "water16.toml"))))
    assert table.rows == [["1-16", "16 × H2O", "0", "1-48"]]


def test_figures_draw_any_name():
    drawn = figures(output.result_json(peptide(names=AWKWARD, ligand=3)))
    assert len(drawn) == 4
    for figure in drawn:
        figure.savefig(io.BytesIO(), format="svg")
    image = drawn[2].axes[0].images[0].get_array()
    assert image.mask[0, 1]
    assert image[2, 0] == pytest.approx(-12.5)


def test_a_ranking_says_whose_atoms_touch():
    """A fragment holds the C=O of the residue before it."""
    ranking = output.result_json(peptide(ligand="MOH"))["ligand"]["ranking"]
    system = peptide().system
    methanol = system.positions_angstrom[list(system.fragments[3].atoms)]
    for partner in ranking:
        atoms = system.positions_angstrom[list(system.fragments[partner["fragment"] - 1].atoms)]
        least = np.linalg.norm(atoms[:, None] - methanol, axis=2).min()
        assert partner["distance_angstrom"] == pytest.approx(least)
    [alanine] = (partner for partner in ranking if partner["name"] == "ALA-3")
    assert [contact["residue"] for contact in alanine["contacts"]] == ["SER-2", "ALA-3"]


def test_a_ranking_of_release_0_1_0_has_no_distances_and_is_still_shown():
    result = output.result_json(peptide(ligand="MOH"))
    del result["job"]["within_angstrom"]
    for partner in result["ligand"]["ranking"]:
        del partner["distance_angstrom"], partner["contacts"]
    assert tables(show_result(result))[-1].columns[:2] == ["With", "Separation"]
    assert len(figures(result)) == 3


def test_a_result_without_pairs():
    result = output.result_json(peptide(order=1))
    assert result["pairs"] == figures(result) == []
    assert [table.title for table in tables(show_result(result))] == ["Energies"]

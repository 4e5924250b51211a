"""Bonds and fragments, and the refusal of structures that would give a wrong energy."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nican.errors import InputError
from nican_fmo.fragmenting.bonds import BOND_SLACK_ANGSTROM, find_bonds
from nican_fmo.loading import from_arrays, from_file
from nican_fmo.model.elements import COVALENT_RADII_ANGSTROM
from nican_fmo.model.geometry import Geometry
from places import DATA, EXAMPLES

FMO_DATA = DATA / "fmo"
PEPTIDE = EXAMPLES / "peptide.pdb"
WATER = np.array([[0, 0, 0], [0.58, 0.76, 0], [0.58, -0.76, 0]])


def charges(system):
    return [fragment.charge for fragment in system.fragments]


def names(system):
    return [fragment.name for fragment in system.fragments]


def peptide_without(tmp_path, *serials):
    lines = PEPTIDE.read_text().splitlines()
    path = tmp_path / "edited.pdb"
    path.write_text("\n".join(x for x in lines if x[6:11].strip() not in map(str, serials)))
    return path


@given(st.integers(0, 2**32), st.floats(-500, 500))
@settings(max_examples=25)
def test_the_tree_finds_the_bonds_that_all_pairs_would(seed, shift):
    random = np.random.default_rng(seed)
    grid = 2.3 * np.array(list(product(range(4), repeat=3)))
    positions = grid + random.uniform(-0.3, 0.3, grid.shape) + shift
    numbers = random.choice([6, 7, 8, 16], len(grid), p=[0.3, 0.3, 0.3, 0.1])
    radii = COVALENT_RADII_ANGSTROM[numbers]
    expected = {
        (a, b)
        for a, b in combinations(range(len(grid)), 2)
        if np.linalg.norm(positions[a] - positions[b]) < radii[a] + radii[b] + BOND_SLACK_ANGSTROM
    }
    bonds = find_bonds(Geometry(numbers, positions, range(1, len(grid) + 1)))
    partners = [set(some) for some in bonds.neighbours]
    found = {(a, b) for a, some in enumerate(partners) for b in some if a < b}
    assert found <= expected
    assert all(len(partners[a] & partners[b]) > 1 for a, b in expected - found)  # Ring diagonals.


def test_a_peptide_is_cut_after_each_alpha_carbon():
    system = from_file(PEPTIDE)
    assert names(system) == ["GLY-1", "SER-2", "ALA-3", "MOH-4", "HOH-5", "HOH-6"]
    assert charges(system) == [1, 0, -1, 0, 0, 0]
    assert [(cut.detached + 1, cut.attached + 1) for cut in system.cuts] == [(2, 3), (11, 12)]
    assert names(from_file(PEPTIDE, cut_bonds=[]))[0] == "GLY-1+SER-2+ALA-3"


def test_caps_proline_and_a_disulfide():
    system = from_file(FMO_DATA / "capped.pdb")
    assert names(system) == ["ACE-0+GLY-1", "CYS-2+CYS-5", "PRO-3", "GLY-4", "NH2-6"]
    assert charges(system) == [0] * 5
    assert system.bonded_pairs == {(0, 1), (1, 2), (2, 3), (1, 3), (1, 4)}


def test_nucleotides_are_cut_in_the_sugar():
    system = from_file(FMO_DATA / "dinucleotide.pdb")
    (cut,) = system.cuts
    assert names(system) == ["DC-1", "DT-2"]
    assert [system.geometry.atom_names[a] for a in (cut.detached, cut.attached)] == ["C5'", "C4'"]


def test_real_proteins(shared):
    chignolin = from_file(shared / "cases/geometries/chignolin-solvated.pdb")
    assert charges(chignolin) == [1, 0, -1, 0, -1, 0, 0, 0, 0, -1] + [0] * 152 + [1, 1]
    cage = from_file(shared / "cases/geometries/trp-cage.pdb")
    ions = {fragment.name: fragment.charge for fragment in cage.fragments if fragment.charge}
    assert ions == {"ASN-1": 1, "LYS-8": 1, "ASP-9": -1, "ARG-16": 1, "SER-20": -1}
    assert not chignolin.notes + cage.notes


@pytest.mark.parametrize(
    ("removed", "named"),
    [
        ([8], "CA of GLY-1"),
        ([16], "N of SER-2"),
        ([17, 18], "CA of SER-2"),
        ([20], "OG of SER-2"),
        ([26], "C of ALA-3"),
        ([29, 30, 31], "CB of ALA-3"),
        ([39], "O of HOH-5"),
        ([42, 43], "O of HOH-6"),
    ],
)
def test_missing_hydrogens_are_named(tmp_path, removed, named):
    with pytest.raises(InputError, match=f"Missing hydrogens.*{named}"):
        from_file(peptide_without(tmp_path, *removed))


@pytest.mark.parametrize("keys", [{}, {"charge": 0}, {"charges": [0] * 4, "cut_bonds": []}])
def test_a_structure_without_hydrogens_is_refused(tmp_path, keys):
    hydrogens = np.flatnonzero(from_file(PEPTIDE).numbers == 1) + 1
    with pytest.raises(InputError, match="no hydrogens at all"):
        from_file(peptide_without(tmp_path, *hydrogens), **keys)


@pytest.mark.parametrize("offset", [0, 0.3, 1.45])
def test_overlapping_molecules_are_refused(offset):
    with pytest.raises(InputError, match="Overlapping atoms"):
        from_arrays("OHHOHH", np.vstack([WATER, WATER + np.array([0, 0, offset])]))


def test_atoms_all_in_one_place_are_refused_without_listing_their_pairs():
    with pytest.raises(InputError, match="Overlapping atoms: atom 1"):
        from_arrays([6] * 100_000, np.zeros((100_000, 3)))


def test_a_fragment_too_large_to_compute_is_refused():
    with pytest.raises(InputError, match=r"atom 1 \(He\) has 1,001 atoms, over the limit"):
        from_arrays([2] * 1001, np.outer(range(1001), [3, 0, 0]), fragments=["1-1001"])


def test_a_shared_proton_stays_in_the_fragment_that_lists_it():
    zundel = np.vstack([WATER + np.array([1.21, 0, 0]), [0.02, 0, 0], -WATER - [1.21, 0, 0]])
    assert charges(from_arrays("OHHHOHH", zundel)) == [1, 0]
    assert charges(from_arrays("OHHHOHH", zundel, fragments=["1-3", "4-7"])) == [0, 1]


SPLIT = ["1-2, 5-9", "3-4, 10-31", "32-43"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fragments": SPLIT}, r"not declared: atom 2 \(CA of GLY-1\).*Add \[2, 3\]"),
        ({"fragments": ["1-9", "10-43"]}, "Only a bond to an sp3 carbon"),
        ({"fragments": ["1-32", "32-43"]}, r"atom 32 \(C of MOH-4\) is in two fragments, 1 and 2"),
        ({"fragments": ["1-42"]}, r"atom 43 \(H2 of HOH-6\) is in no fragment"),
        ({"fragments": ["0-43"]}, "no atom 0"),
        ({"fragments": ["1-43", []]}, "Fragment 2 has no atoms"),
        ({"fragments": ["9-1"]}, "rising range"),
        ({"fragments": SPLIT, "cut_bonds": [[3, 2]]}, "Swap the two"),
        ({"cut_bonds": [[2, 11]]}, "no bond to cut"),
        ({"cut_bonds": [[11, 12], [11, 14]]}, "detach a carbon once"),
        ({"fragments": ["1-43"], "cut_bonds": [[2, 3]]}, "both are in fragment 1"),
        ({"charges": [0, 0]}, "2 entries, but there are 6 fragments"),
        ({"charges": [0] * 6}, r"Fragment 1 \(GLY-1, charge 0\) has an odd.*suggest a charge of 1"),
        ({"charges": [1, 0, -1, 0, 0, 12]}, "negative number of electrons"),
        ({"charges": [1, 0, -1, 0, 0, 0], "charge": 2}, "add up to 0"),
        ({"charge": 2}, r"give 0: \+1 on fragment 1 \(GLY-1\), -1 on fragment 3"),
        ({"fragment_charges": {"MOG": 0}}, "`fragment_charges` has 'MOG'.*Did you mean 'MOH'"),
        ({"fragment_charges": {"MOH": 1}}, r"Fragment 4 \(MOH-4, charge 1\) has an odd"),
        ({"atom_charges": {"Fe": 2}}, "names 'Fe'"),
        ({"ligand": "MOG"}, "Did you mean 'MOH'"),
        ({"ligand": "MOH", "order": 1}, "needs `order` 2"),
        ({"fragmnets": []}, "Did you mean 'fragments'"),
        ({"approximations": {"resdin": 1}}, "Did you mean 'resdim'"),
        ({"order": True}, "needs a number"),
        ({"geometry": "other.pdb"}, "cannot be set too"),
        ({"units": "bohr"}, "no meaning for PDB"),
    ],
)
def test_a_faulty_job_is_refused_with_its_cause(keys, message):
    with pytest.raises(InputError, match=message):
        from_file(PEPTIDE, **keys)


def test_stated_charges_are_kept_and_questioned():
    system = from_file(PEPTIDE, charges=[-1, 0, 1, 0, 0, 0])
    assert charges(system)[:3] == [-1, 0, 1]
    assert "GLY-1" in system.notes[0]


@pytest.mark.parametrize(
    ("ligand", "fragments"),
    [("moh", (3,)), ("MOH-4", (3,)), (4, (3,)), ("HOH", (4, 5)), (["SER2", 1], (0, 1))],
)
def test_a_ligand_is_found_by_name_or_number(ligand, fragments):
    system = from_file(PEPTIDE, ligand=ligand)
    assert system.ligand == fragments
    assert system.fingerprint() == from_file(PEPTIDE).fingerprint()


def test_the_approximations_default_to_those_of_gamess():
    def cutoffs(**keys):
        found = from_file(PEPTIDE, **keys).approximations
        return found.respap, found.resppc, found.resdim, found.rcorsd, found.modesp

    assert cutoffs() == (0, 2, 2, 2, 0)
    assert cutoffs(order=3) == (0, 2.5, 3.25, 3.25, 1)
    assert cutoffs(order=3, approximations={"resppc": 0, "ritrim": [2, 2, 2, 1]}) == (0, 0, 4, 3, 1)

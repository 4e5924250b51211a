"""What real files bring: metals, covalent ligands, sugars, boxes and their own statements."""

import gzip
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nican_fmo
from nican.errors import InputError
from nican_fmo.loading import from_arrays, from_file
from nican_fmo.present.output import system_json
from nican_fmo.present.views import show_system
from places import EXAMPLES
from structures import pdb_line, pdb_lines, sdf_text

PEPTIDE = EXAMPLES / "peptide.pdb"
RECORDS = [x for x in PEPTIDE.read_text().splitlines() if x.startswith(("ATOM", "HETATM"))]
WATERS = "O 0 0 0\nH 0.96 0 0\nH -0.24 0.93 0\nO 2.9 0 0\nH 3.2 0.5 0.76\nH 3.2 0.5 -0.76\n"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def load(lines, suffix="pdb", **keys):
        path = folder / f"input.{suffix}"
        path.write_text(lines if isinstance(lines, str) else "\n".join(lines))
        return from_file(path, **keys)

    return load


def described(system):
    return [(fragment.name, fragment.charge) for fragment in system.fragments]


def position(line):
    return np.array([float(line[at : at + 8]) for at in (30, 38, 46)])


def placed(line, xyz):
    return f"{line[:30]}{''.join(f'{x:8.3f}' for x in xyz)}{line[54:]}"


def tripeptide(side_chain, name, *more):
    smiles = f"NCC(=O)[NH:2]C({side_chain})[C:2](=O)[NH:3]CC(=O)O"
    return pdb_lines(smiles, ["GLY", name, "GLY", *more])


def box(edge):
    return f"CRYST1{edge:9.3f}{edge:9.3f}{edge:9.3f}  90.00  90.00  90.00 P 1           1"


@pytest.mark.parametrize(
    ("name", "side_chain", "charge", "is_unusual"),
    [
        ("HIS", "Cc1c[nH]cn1", 0, False),
        ("HIS", "Cc1c[nH]c[nH+]1", 1, False),
        ("TRP", "Cc1c[nH]c2ccccc12", 0, False),
        ("ARG", "CCCNC(N)=[NH2+]", 1, False),
        ("TYR", "Cc1ccc(O)cc1", 0, False),
        ("TYR", "Cc1ccc([O-])cc1", -1, True),
        ("CYS", "C[S-]", -1, True),
        ("ASP", "CC(=O)[O-]", -1, False),
        ("ASP", "CC(=O)O", 0, True),
        ("LYS", "CCCCN", 0, True),
    ],
)
def test_no_bond_length_changes_a_standard_residue(load, name, side_chain, charge, is_unusual):
    lines = tripeptide(side_chain, name)
    for scale in (0.88, 1.0, 1.15):
        system = load([placed(line, scale * position(line)) for line in lines])
        assert [each.charge for each in system.fragments] == [0, charge, 0]
        assert [each.is_unusual for each in system.fragments] == [False, is_unusual, False]


def test_the_screen_has_the_ligands_charge_and_the_unusual_ones(load):
    ligand = pdb_lines("C[NH3+]", ["LIG"], shift=15, first=101)
    text = str(show_system(system_json(load([*tripeptide("C[S-]", "CYS"), *ligand]))))
    assert "LIG-101 (4) has charge +1" in text
    assert "Unusual charges, to check: CYS-2 (2) has charge -1" in text


def test_a_files_formal_charges_are_used_and_checked(load):
    def charged(lines, element, charge):
        return [x[:78] + charge if x[76:78].strip() == element else x for x in lines]

    phenolate = [*RECORDS, *pdb_lines("[O-]c1ccccc1", ["LIG"], shift=15, first=101)]
    with pytest.raises(InputError, match=r"Missing hydrogens.*LIG-101"):
        load(phenolate)
    stated = RECORDS + charged(phenolate[len(RECORDS) :], "O", "1-")
    assert described(load(stated))[-1] == ("LIG-101", -1)
    amine = RECORDS + charged(pdb_lines("CN", ["LIG"], shift=15, first=101), "N", "1+")
    with pytest.raises(InputError, match=r"states a charge of \+1 on atom 102.*give that group 0"):
        load(amine)
    assert load(amine, fragment_charges={"LIG": 0}).charge == 0


def test_a_disulfide_that_has_lost_its_partner_is_refused(load):
    ssbond = "SSBOND   1 CYS A    2    CYS A   40                          1555   1555  2.03"
    for lines in (tripeptide("C[S-]", "CYX"), [ssbond, *tripeptide("C[S-]", "CYS")]):
        with pytest.raises(InputError, match="disulfide has lost its partner"):
            load(lines)
    assert load([ssbond, *tripeptide("CS", "CYS")]).charge == 0


def test_an_sdf_files_charges_settle_what_coordinates_cannot(load):
    assert load(sdf_text("[O-]c1ccccc1"), "sdf").fragments[0].is_unusual
    with pytest.raises(InputError, match="unpaired electrons"):
        load(sdf_text("[O]c1ccccc1"), "sdf")
    uncharged = "\n".join(x for x in sdf_text("[NH3+]CC[NH3+]").split("\n") if "CHG" not in x)
    with pytest.raises(InputError, match="more bonds than"):
        load(uncharged.replace(" N   0  3", " N   0  0"), "sdf")


@pytest.mark.parametrize(
    ("comment", "message"),
    [
        ("charge=2", "states a charge of 2"),
        ("charge=0.5", "whole number"),
        ("charge=0 spin=3", "unpaired electrons"),
        ("multiplicity=3", "unpaired electrons"),
        ('Lattice="9 0 0 0 9 0 0 0 9"', "periodic"),
        ('pbc="T T F"', "periodic"),
    ],
)
def test_an_extended_xyz_comment_is_checked(load, comment, message):
    with pytest.raises(InputError, match=message):
        load(f"6\n{comment}\n{WATERS}", "extxyz")


def test_an_extended_xyz_comment_is_used(load):
    assert load('2\ncharge=-1 spin=1 pbc="F F F"\nO 0 0 0\nH 0.96 0 0', "xyz").charge == -1
    torn = WATERS.replace("H -0.24", "H 8.76")
    system = load(f'6\nLattice="9 0 0 0 9 0 0 0 9"\n{torn}', "extxyz", unwrap=True)
    assert system.positions_angstrom[2, 0] == pytest.approx(-0.24)


def test_ases_charges_moments_and_cell_are_used_and_checked():
    def hydroxyl(pbc=False, **arrays):
        return SimpleNamespace(
            get_atomic_numbers=lambda: [8, 1],
            get_positions=lambda: [[0.2, 0, 0], [9.24 if pbc else 1.16, 0, 0]],
            get_pbc=lambda: [pbc] * 3,
            get_cell=lambda: 10 * np.eye(3),
            arrays={f"initial_{name}": np.array(values) for name, values in arrays.items()},
        )

    assert nican_fmo.plan(hydroxyl(charges=[-1, 0]), basis="sto-3g")["charge"] == -1
    with pytest.raises(InputError, match="unpaired electrons"):
        nican_fmo.plan(hydroxyl(charges=[-1, 0], magmoms=[2, 0]))
    with pytest.raises(InputError, match="periodic"):
        nican_fmo.plan(hydroxyl(pbc=True))
    whole = nican_fmo.plan(hydroxyl(pbc=True), basis="sto-3g", charge=-1, unwrap=True)
    assert len(whole["fragments"]) == 1


def test_zinc_shares_a_fragment_with_its_donors_unless_all_are_water(load):
    lines = tripeptide("C[S-]", "CYS")
    sulfur = position(next(line for line in lines if line[76:78] == " S"))
    outward = sulfur - np.mean([position(line) for line in lines], axis=0)
    site = sulfur + 2.3 * outward / np.linalg.norm(outward)
    system = load([*lines, pdb_line(90, "Zn", "ZN", 90, site)])
    assert described(system) == [("GLY-1", 0), ("CYS-2+ZN-90", 1), ("GLY-3", 0)]
    assert not system.fragments[1].is_unusual
    assert described(load([*lines, pdb_line(90, "Ca", "CA", 90, site)]))[-1] == ("CA-90", 2)
    water = [[22, 20, 20], [22.6, 20.76, 20], [22.6, 19.24, 20]]
    aquo = [pdb_line(91 + n, "OHH"[n], "HOH", 91, xyz) for n, xyz in enumerate(water)]
    apart = load([*lines, pdb_line(90, "Zn", "ZN", 90, [20, 20, 20]), *aquo])
    assert described(apart)[-2:] == [("ZN-90", 2), ("HOH-91", 0)]
    hydroxo = [*lines, pdb_line(90, "Zn", "ZN", 90, [20, 20, 20]), *aquo[:2]]
    with pytest.raises(InputError, match=r"Missing hydrogens.*HOH-91"):
        load(hydroxo)
    assert described(load(hydroxo, charge=0))[-1] == ("ZN-90", 1)


@pytest.mark.parametrize(
    ("name", "side_chain", "expected"),
    [
        ("CYS", "CS[CH2:4]CC(N)=O", ["GLY-1", "CYS-2", "GLY-3", "LIG-4"]),
        ("LYS", "CCCCN[C:4](=O)CCC", ["GLY-1", "LYS-2", "LIG-4", "GLY-3"]),
        # These must be cut at Cβ, beside which Cα cannot be cut too.
        ("SER", "CO[C:4](=O)CCC", ["GLY-1", "SER-2+GLY-3", "LIG-4"]),
        ("CYS", "CS[c:4]1ccncc1", ["GLY-1", "CYS-2+GLY-3", "LIG-4"]),
    ],
)
def test_a_covalent_ligand_is_a_fragment(load, name, side_chain, expected):
    system = load(tripeptide(side_chain, name, "LIG"), ligand="LIG")
    assert [fragment.name for fragment in system.fragments] == expected
    assert [system.fragments[index].name for index in system.ligand] == ["LIG-4"]
    assert len(system.bonded_pairs) == len(system.cuts)
    assert not system.notes


def test_a_glycan_is_divided_by_sugar(load):
    glycan = "CC(=O)N[CH:4]1OCC(O[CH:5]2OCC(O)C(O)C2O)[CH:4](O)C1O"
    system = load(tripeptide(glycan, "ASN", "XYP", "XYP"))
    assert [each.name for each in system.fragments] == ["GLY-1", "ASN-2", "GLY-3", "XYP-4", "XYP-5"]


def test_one_cut_is_added_or_removed_and_the_rest_stay():
    assert described(from_file(PEPTIDE, remove_cuts=[12, 11]))[:2] == [
        ("GLY-1", 1),
        ("SER-2+ALA-3", -1),
    ]
    with pytest.raises(InputError, match="no cut lies between"):
        from_file(PEPTIDE, remove_cuts=[[1, 2]])
    system = from_file(PEPTIDE, add_cuts=[[14, 15]])
    assert len(system.cuts) == 3
    # The hydroxyl's copy of Cβ is bonded to the next residue's copy of Cα.
    assert len(system.bonded_pairs) == 4
    assert "detaches bonded carbons" in system.notes[0]


@pytest.mark.slow
def test_a_pair_that_presses_on_a_cut_is_marked_wherever_it_appears(tmp_path):
    from nican_fmo.present.output import result_json, write_pairs_csv
    from nican_fmo.present.pages import show_result

    peptide = from_file(PEPTIDE)
    positions = peptide.positions_angstrom[:31]
    outward = positions[10] - positions[[9, 11, 13]].mean(axis=0)
    helium = positions[10] + 2.8 * outward / np.linalg.norm(outward)
    cuts = [[2, 3], [11, 12]]
    atoms = [*peptide.numbers[:31], 2], [*positions, helium]
    result = nican_fmo.run(*atoms, basis="sto-3g", cut_bonds=cuts, ligand="He")
    assert result.system.near_cut_pairs == {(2, 3)}
    described = result_json(result)
    assert [each["fragment"] for each in described["ligand"]["ranking"] if each["near_cut"]] == [3]
    assert "(3) *" in str(show_result(described))
    write_pairs_csv(result, tmp_path / "pairs.csv")
    assert (tmp_path / "pairs.csv").read_text().splitlines()[-1].endswith(",true")


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.tuples(*[st.floats(0, 30)] * 3))
def test_a_box_that_wraps_atoms_anywhere_changes_no_distance(load, origin):
    wrapped = [placed(line, (position(line) + origin) % 30) for line in RECORDS]
    system = load([box(30), *wrapped])
    original = from_file(PEPTIDE)
    assert system.fragments == original.fragments
    assert np.ptp(system.positions_angstrom - original.positions_angstrom, axis=0).max() < 0.003


def test_a_torn_molecule_without_a_box_is_refused_as_such(load):
    with pytest.raises(InputError, match="periodic box"):
        load([*RECORDS[:-1], placed(RECORDS[-1], position(RECORDS[-1]) + 30)])


def test_a_cell_that_wraps_nothing_moves_nothing(load):
    for edge in (1, 9, 30):
        assert load([box(edge), *RECORDS]).fingerprint() == from_file(PEPTIDE).fingerprint()


def test_each_residue_takes_its_most_occupied_location(load):
    def twice(line, first):
        moved = placed(line, position(line) + 0.1)
        return [
            f"{line[:16]}A{line[17:54]}{first:6.2f}{line[60:]}",
            f"{line[:6]}{int(line[6:11]) + 100:5}{moved[11:16]}B{moved[17:54]}{1 - first:6.2f}",
        ]

    lines = [*RECORDS[:19], *twice(RECORDS[19], 0.3), *RECORDS[20:42], *twice(RECORDS[42], 0.6)]
    assert {120, 43} <= set(load(lines).geometry.serials)
    assert {20, 43} <= set(load(lines, altloc="A").geometry.serials)


def test_two_chains_without_letters_keep_their_residues_apart(load):
    second = [f"{x[:6]}{int(x[6:11]) + 50:5}{placed(x, position(x) + 20)[11:]}" for x in RECORDS]
    lines = [f"{line[:21]} {line[22:]}" for line in [*RECORDS[:31], *second[:31]]]
    assert described(load(lines)) == described(from_file(PEPTIDE))[:3] * 2
    with pytest.raises(InputError, match=r"'SER-2'.*fragments 2, 5"):
        load(lines, ligand="SER-2")


def test_a_clash_names_the_two_atoms_that_clash(load):
    carbonyl = position(RECORDS[3])
    outward = (carbonyl - position(RECORDS[2])) / 1.23
    water = [carbonyl + 1.8 * outward, carbonyl + 0.85 * outward, carbonyl + 2.76 * outward]
    lines = [pdb_line(91 + n, "OHH"[n], "HOH", 91, xyz) for n, xyz in enumerate(water)]
    with pytest.raises(InputError, match=r"atom 4 \(O of GLY-1\) and atom 92"):
        load([*RECORDS[:31], *lines])


def test_a_halogen_bond_is_no_covalent_bond():
    atoms = [[0, 0, 0], [2.42, 0, 0], [4.4, 0, 0], [5.55, 0, 0], [-0.6, 0.76, 0], [-0.6, -0.76, 0]]
    assert described(from_arrays(["O", "I", "C", "N", "H", "H"], atoms)) == [("H2O", 0), ("CIN", 0)]


def test_a_digit_inside_a_name_makes_no_element_of_it(load):
    lines = [line[:66] for line in RECORDS]
    lines[31] = f"{lines[31][:12]} C2L{lines[31][16:]}"
    assert load(lines).fingerprint() == from_file(PEPTIDE).fingerprint()


@pytest.mark.parametrize(
    "form",
    [
        "{record:6}{serial:5} {name:^4} {residue:3} {chain}{number:4}    {xyz} {q:7.4f} 1.5000",
        "{record} {serial} {name} {residue} {number} {spaced} {q:.4f} 1.5",
        "{record}\t{serial}\t{name}\t{residue}\t{chain}\t{number}\t{spaced}\t{q:.3f}\t1.50\r",
    ],
)
def test_a_pqr_file_is_read_and_its_total_charge_is_checked(load, form):
    def pqr(last_charge):
        return [
            form.format(
                record=line[:6].strip(),
                serial=int(line[6:11]),
                name=line[12:16].strip(),
                residue=line[17:20],
                chain="A",
                number=int(line[22:26]),
                xyz=line[30:54],
                spaced=" ".join(f"{x:.3f}" for x in position(line)),
                q=last_charge if line is RECORDS[-1] else 0,
            )
            for line in RECORDS
        ]

    assert load(pqr(0), "pqr").fingerprint() == from_file(PEPTIDE).fingerprint()
    with pytest.raises(InputError, match="states a charge of -1"):
        load(pqr(-1), "pqr")


def test_a_packed_file_is_read_and_a_cut_one_refused(tmp_path):
    packed = gzip.compress(PEPTIDE.read_bytes())
    (tmp_path / "a.PDB.gz").write_bytes(packed)
    assert from_file(tmp_path / "a.PDB.gz").fingerprint() == from_file(PEPTIDE).fingerprint()
    (tmp_path / "b.pdb.gz").write_bytes(packed[:-20])
    with pytest.raises(InputError, match="not a whole gzip file"):
        from_file(tmp_path / "b.pdb.gz")


@pytest.mark.slow
def test_generated_hybrids_give_one_energy_in_every_orientation():
    from scipy.spatial.transform import Rotation

    from structures import embedded

    numbers, positions = embedded("CCO")
    turned = [Rotation.random(random_state=seed).apply(positions) for seed in range(2)]
    found = [nican_fmo.run(numbers, each, cut_bonds=[[2, 1]]).energies for each in turned]
    assert found[0]["fmo1_rhf"] == pytest.approx(found[1]["fmo1_rhf"], abs=2e-7)

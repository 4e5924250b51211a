"""XYZ, PDB, mmCIF and arrays, as people and programs write them."""

import contextlib
import subprocess
import sys

import gemmi
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nican.errors import InputError
from nican_fmo.loading import from_arrays, from_file
from nican_fmo.model.geometry import ANGSTROM_PER_BOHR
from nican_fmo.model.ranges import parse_ranges, show_ranges
from nican_fmo.present.output import system_json
from places import EXAMPLES

PEPTIDE = EXAMPLES / "peptide.pdb"
RECORDS = [line for line in PEPTIDE.read_text().splitlines() if line.startswith(("ATOM", "HET"))]
ATOMS = "O 0 0 0\nH 0.58 0.76 0\nH 0.58 -0.76 0\n"
POSITIONS = [[0, 0, 0], [0.58, 0.76, 0], [0.58, -0.76, 0]]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")

    def load(suffix, text, **keys):
        path = folder / f"input.{suffix}"
        path.write_bytes((text if isinstance(text, str) else "\n".join(text)).encode())
        return from_file(path, **keys)

    return load


def shifted(record, x):
    return f"{record[:30]}{float(record[30:38]) + x:8.3f}{record[38:]}"


@pytest.mark.parametrize(
    "text",
    [
        f"3\n\n{ATOMS}",
        f"\ufeff3\ncafé\n{ATOMS}\n\n".replace("\n", "\r\n"),
        f"\n 3 \n3\n\n{ATOMS}".replace(" ", "\t"),
        f"3\n{ATOMS}",
        ATOMS,
        "3\n0 1\n8 0 0 0\n1 5.8D-1 +.76 0.\n1.0 0.58 −7.6e-1 -0.0",
        "3\nProperties=species:S:1:pos:R:3:q:R:1\no1 0 0 0 -1\nH2 .58 .76 0 .5\nD .58 -.76 0 .5",
        "3\n\nO 8.0 0 0 0\nH 1.0 0.58 0.76 0\nH 1.0 0.58 -0.76 0",
        "3\n\nO,0,0,0\nH, 0.58, 0.76, 0\nH,0.58,-0.76,0",
    ],
)
def test_spellings_of_an_xyz_file_agree(load, text):
    assert load("XYZ", text).fingerprint() == from_arrays("OHH", POSITIONS).fingerprint()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no atoms"),
        (f"4\n\n{ATOMS}", "line 1: the count is 4, but 3"),
        (f"2\n\n{ATOMS}", "line 5: .* follows the 2 atoms"),
        (f"2\n{ATOMS}", "line 4: .* follows the 2 atoms"),
        (f"water\n{ATOMS}", "starts with its number of atoms"),
        ("1\n\nQq 0 0 0", "'Qq' is not an element"),
        ("1\n\nHe 0,5 0,0 0,0", "'0,5' is not a coordinate"),
        ("1\n\nHe nan 0 0", "'nan' is not a coordinate"),
        ("1\n\nHe 1e9 0 0", "within 100,000"),
        ("1\n\nHe 0 0", "three coordinates"),
        ("1\nProperties=species:S:1:forces:R:3:pos:R:3\nHe 0 0 0 1 1 1", "then the positions"),
        ("3\n\nO 0 0 0\nH 1.1 1.44 0\nH 1.1 -1.44 0", "bohr"),
    ],
)
def test_a_faulty_xyz_file_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load("xyz", text)


def test_frames_and_bohr(load):
    text = "1\n\nHe 0 0 1\n1\n\nHe 0 0 2\n"
    assert "2 frames: using frame 1" in load("xyz", text).notes[0]
    second = load("xyz", text, model=2, units="Bohr")
    assert second.positions_angstrom[0, 2] == 2 * ANGSTROM_PER_BOHR
    with pytest.raises(InputError, match="frames 1 to 2"):
        load("xyz", text, model=3)


def test_arrays_take_numpy_values_and_are_checked():
    system = from_arrays(np.array([8, 1, 1]), POSITIONS, fragments=np.array([[1, 2, 3]]))
    assert system.fragments[0].atoms == (0, 1, 2)
    with pytest.raises(InputError, match=r"shape \(3, 3\), not \(2, 3\)"):
        from_arrays("OH", POSITIONS)
    with pytest.raises(InputError, match="must be numbers"):
        from_arrays(["He"], [[np.nan, 0, 0]])


@pytest.mark.parametrize(
    "edit",
    [
        lambda line: f"{line}\r",
        lambda line: line[:54],
        lambda line: line.lower(),
        lambda line: f"{line[:12]}{line[12:16].strip():4}{line[16:66]}",
        lambda line: f"{line[:72]}1ABC{line[7:11]}",
        lambda line: f"{line}\n\nREMARK   2 Ångström",
    ],
    ids=["crlf", "no elements", "lower case", "names at the left", "old ids", "remarks"],
)
def test_spellings_of_a_pdb_file_agree(load, edit):
    assert load("pdb", map(edit, RECORDS)).fingerprint() == from_file(PEPTIDE).fingerprint()


def test_mmcif_agrees_with_pdb(load):
    text = gemmi.read_structure(str(PEPTIDE)).make_mmcif_document().as_string()
    ours, theirs = load("cif", text), from_file(PEPTIDE)
    assert ours.fragments == theirs.fragments
    assert np.allclose(ours.positions_angstrom, theirs.positions_angstrom)


def test_the_users_atom_numbers_are_kept(load):
    lines = [f"{line[:6]}{10 * int(line[6:11]):5}{line[11:]}" for line in RECORDS]
    described = system_json(load("pdb", lines, cut_bonds=[[110, 120]]))
    assert described["fragments"][-1]["atoms"] == [410, 420, 430]
    assert described["job"]["cut_bonds"] == [[110, 120]]
    repeated = load("pdb", [f"{line[:6]}    1{line[11:]}" for line in RECORDS])
    assert list(repeated.geometry.serials) == list(range(1, 44))
    assert "repeat" in repeated.notes[0]


def test_models(load):
    moved = [shifted(line, 1) for line in RECORDS]
    lines = ["MODEL        1", *RECORDS, "ENDMDL", "MODEL        7", *moved, "ENDMDL"]
    first, last = load("pdb", lines), load("pdb", lines, model=7)
    assert "2 models: using model 1" in first.notes[0]
    assert np.allclose(last.positions_angstrom - first.positions_angstrom, [1, 0, 0])
    with pytest.raises(InputError, match="has models 1, 7"):
        load("pdb", lines, model=2)


def test_alternate_locations(load):
    def located(line, label):
        return f"{line[:16]}{label}{line[17:]}"

    other = located(shifted(RECORDS[19], 0.1), "B").replace("   20 ", "   99 ")
    lines = [*RECORDS[:19], located(RECORDS[19], "A"), other, *RECORDS[20:40]]
    lines += [located(line, "B") for line in RECORDS[40:]]
    first = load("pdb", lines, altloc="A")
    second = load("pdb", lines, altloc="b")
    assert "using A" in first.notes[0]
    assert list(first.geometry.serials) == list(range(1, 41))
    assert list(second.geometry.serials) == [*range(1, 20), *range(21, 44), 99]


def test_ions_and_water_models_without_elements(load):
    def record(serial, name, residue, x):
        return f"HETATM{serial:5} {name:4} {residue:4}A{serial:4}    {x:8.3f}{20:8.3f}{0:8.3f}"

    lines = [*RECORDS, RECORDS[-1][:66].replace("43  H2", "44  MW")]
    lines += [record(45, " NA", " NA", 0), record(46, " CLA", "CLA", 5), record(47, "CA", "CA", 9)]
    system = load(
        "pdb", [*lines, f"{record(48, 'FE', 'FE2', 15):76}FE2+"], multiplicities={"FE2": 1}
    )
    assert system.numbers[43:].tolist() == [11, 17, 20, 26]
    assert [fragment.charge for fragment in system.fragments[6:]] == [1, -1, 2, 2]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([" ".join(line.split()) for line in RECORDS], "line 1: x, y and z"),
        ([RECORDS[0], RECORDS[1][:20] + "    " + RECORDS[1][20:]], "line 2: x, y and z"),
        ([*RECORDS[:31], "END", *RECORDS[31:]], "line 33: atoms follow an END"),
        ([RECORDS[0][:76] + "QQ"], "no known element"),
        ([RECORDS[0] + "\0", *RECORDS[1:]], "plain ASCII"),
        ([RECORDS[0], "\ufeff" + RECORDS[1], *RECORDS[2:]], "line 2: .*plain ASCII"),
        (["REMARK"], "has no atoms"),
    ],
)
def test_a_faulty_pdb_file_is_refused(load, lines, message):
    with pytest.raises(InputError, match=message):
        load("pdb", lines)


@pytest.mark.parametrize(
    ("text", "message"), [("", "no data_ block"), ("data_a\n_title café", "line 2: .*needs quotes")]
)
def test_a_faulty_mmcif_file_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load("cif", text)


@settings(max_examples=300)
@given(st.sampled_from(["xyz", "pdb", "cif"]), st.data())
def test_a_damaged_file_loads_whole_or_is_refused(load, suffix, data):
    text = {
        "xyz": f"3\nwater\n{ATOMS}",
        "pdb": "\n".join(RECORDS[31:]),
        "cif": gemmi.read_pdb_string("\n".join(RECORDS[37:])).make_mmcif_document().as_string(),
    }[suffix]
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(text)))
        text = text[:at] + data.draw(st.text("0-.,e? \nHAé\0", max_size=2)) + text[at + 1 :]
    with contextlib.suppress(InputError):
        system = load(suffix, text)
        atoms = sorted(atom for fragment in system.fragments for atom in fragment.atoms)
        assert atoms == list(range(len(system.numbers)))
        assert (system.numbers.sum() - system.charge) % 2 == 0


@given(st.sets(st.integers(0, 60)))
def test_ranges_read_back(numbers):
    assert parse_ranges(show_ranges(sorted(numbers), most=99)) == sorted(numbers)


def test_loading_imports_nothing_heavy():
    script = (
        f"import sys; from nican_fmo.loading import from_file; from_file({str(PEPTIDE)!r});"
        "print(sorted({'rdkit', 'pyscf', 'numba', 'matplotlib', 'mpi4py'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_frames_that_each_close_with_end_are_models(load):
    lines = [*RECORDS, "END", *(shifted(record, 5) for record in RECORDS), "END"]
    first, second = load("pdb", lines), load("pdb", lines, model=2)
    assert "2 models: using model 1" in first.notes[0]
    assert np.allclose(second.positions_angstrom - first.positions_angstrom, [5, 0, 0])


def test_segments_tell_apart_residues_of_equal_chain_and_number(load):
    lines = [
        f"{shifted(record, x)[:72]}{segment}{record[76:]}"
        for x, segment in ((0, "PROA"), (30, "PROB"))
        for record in RECORDS
    ]
    system = load("pdb", lines, ligand="PROB:MOH")
    assert [system.fragments[index].name for index in system.ligand] == ["PROB:MOH-4"]


def test_a_residue_whose_letters_spell_an_element_is_not_that_element(tmp_path):
    atoms = [("O", 0, 0), ("HO1", 0.58, 0.76), ("HO2", 0.58, -0.76)]
    path = tmp_path / "water.pdb"
    path.write_text(
        "\n".join(
            f"HETATM{n:5}  {name:3} H2O A   1    {x:8.3f}{y:8.3f}   0.000"
            for n, (name, x, y) in enumerate(atoms, 1)
        )
    )
    assert from_file(path).numbers.tolist() == [8, 1, 1]

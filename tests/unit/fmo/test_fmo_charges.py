"""A charge is found from the structure, or else asked for. Metal compounds stay whole."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nican.base.config import as_in_a_file
from nican.errors import InputError
from nican_fmo.formats.xyz import read_xyz
from nican_fmo.fragmenting.fragments import make_fragments
from nican_fmo.loading import from_arrays, from_file
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.job import FmoJob
from places import DATA
from structures import embedded

# Optimised with GFN2-xTB. Each frame's comment is a name and the charge.
MOLECULES = DATA / "fmo" / "molecules.xyz"
TITLES = [w for line in MOLECULES.read_text().splitlines() if len(w := line.split()) == 2]
FRAMES = {name: frame for frame, (name, _) in enumerate(TITLES, 1)}
CHARGES = {name: int(charge) for name, charge in TITLES}
# Each could as well be a radical, a molecule without a hydrogen, or another oxidation state.
UNCLEAR = [
    "hydroxide",
    "nitrite",
    "nitrophenolate",
    "catecholate",
    "cyanide",
    "methanethiolate",
    "urate",
    "urate-dianion",
    "reduced-flavin",
    "porphyrinate",
    "viologen-dication",
    "neutral-viologen",
    "squarate",
    "croconate",
    "bitetrazolate",
    "hydroquinone-dianion",
    "cyclooctatetraenide",
]
CLEAR = [name for name in FRAMES if name not in [*UNCLEAR, "nitroxide"]]
WATER = np.array([[0, 0, 0], [0.58, 0.76, 0], [0.58, -0.76, 0]])
OCTAHEDRON = np.vstack([np.eye(3), -np.eye(3)])
TETRAHEDRON = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5


def molecule(name):
    geometry = read_xyz(MOLECULES, "angstrom")(FRAMES[name])
    return geometry.numbers, geometry.positions_angstrom


def mixture(*names):
    parts = [molecule(name) for name in names]
    numbers = np.concatenate([numbers for numbers, _ in parts])
    return numbers, np.vstack([x - x.mean(axis=0) + 14 * i for i, (_, x) in enumerate(parts)])


def ring(count, radius, height=0.0):
    angles = 2 * np.pi * np.arange(count) / count
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), [height] * count])


def pyramid(apex):
    """An atom and three hydrogens, facing away from the origin."""
    turn, _ = Rotation.align_vectors([apex], [[0, 0, 1]])
    return np.vstack([apex, apex + turn.apply(ring(3, 0.97, 0.38))])


def charges(system):
    return [fragment.charge for fragment in system.fragments]


def described(system):
    return [(fragment.name, fragment.charge) for fragment in system.fragments]


@pytest.mark.parametrize("name", CLEAR)
def test_charge_follows_from_valence(name):
    assert charges(from_arrays(*molecule(name))) == [CHARGES[name]]


@settings(max_examples=100, derandomize=True)
@given(st.lists(st.sampled_from(CLEAR), min_size=1, max_size=4), st.integers(0, 2**32))
def test_charges_survive_rotation_noise_and_any_order_of_atoms(names, seed):
    random = np.random.default_rng(seed)
    numbers, positions = mixture(*names)
    positions = Rotation.random(random_state=random).apply(positions)
    positions += random.uniform(-0.01, 0.01, positions.shape)
    order = random.permutation(len(numbers))
    system = from_arrays(numbers[order], positions[order])
    assert sorted(charges(system)) == sorted(CHARGES[name] for name in names)
    firsts = [fragment.atoms[0] for fragment in system.fragments]
    assert firsts == sorted(firsts)


@pytest.mark.parametrize(
    ("elements", "positions", "charge"),
    [
        (["P", *"FFFFFF"], np.vstack([[0, 0, 0], 1.6 * OCTAHEDRON]), -1),
        (["S", *"FFFFFF"], np.vstack([[0, 0, 0], 1.56 * OCTAHEDRON]), 0),
        (["I", "I", "I"], [[0, 0, 0], [2.93, 0, 0], [-2.93, 0, 0]], -1),
        (["Xe", "F", "F"], [[0, 0, 0], [2, 0, 0], [-2, 0, 0]], 0),
        (["S", *"OOO"], [[0, 0, 0], [1.42, 0, 0], [-0.71, 1.23, 0], [-0.71, -1.23, 0]], 0),
        (["Cl"], [[0, 0, 0]], -1),
        (["He"], [[0, 0, 0]], 0),
        (["Mg"], [[0, 0, 0]], 2),
    ],
)
def test_hypervalent_molecules_and_single_atoms(elements, positions, charge):
    assert charges(from_arrays(elements, positions)) == [charge]


def test_a_carbon_ion_needs_the_total_charge():
    methyl = "CHHH", [[0, 0, 0], [1.09, 0, 0], [-0.545, 0.944, 0], [-0.545, -0.944, 0]]
    with pytest.raises(InputError, match=r"Missing hydrogens: atom 1 \(C\)"):
        from_arrays(*methyl)
    assert from_arrays(*methyl, charge=1).charge == 1
    assert from_arrays(*methyl, atom_charges={1: -1}).charge == -1


@pytest.mark.parametrize("name", UNCLEAR)
def test_a_close_call_is_refused_until_the_charge_is_stated(name):
    beside_others = mixture("acetate", name, "benzoquinone")
    with pytest.raises(InputError, match=r"(?=.*fragment_charges\.2=)(?=.*radical)"):
        from_arrays(*beside_others)
    charge = CHARGES[name]
    for keys in ({"charge": charge - 1}, {"fragment_charges": {2: charge}}):
        system = from_arrays(*beside_others, **keys)
        assert (charges(system), system.notes) == ([-1, charge, 0], ())
        assert [fragment.is_unusual for fragment in system.fragments] == [False, True, False]


DRUG_LIKE = {
    "CC(=O)[N-]S(=O)(=O)c1ccccc1": -1,
    "CS(C)(=O)=N": 0,
    "C[S+](C)C": 1,
    "NC(=[NH2+])c1ccccc1": 1,
    "COP(=O)([O-])OP(=O)([O-])[O-]": -3,
    "Cc1[n+](C)csc1": 1,
    "Nc1nc(Nc2ccc(N(C)C)cc2)ncc1C#N": 0,
    "O=C(Nc1ccc(O)cc1)c1n[nH]c2ccccc12": 0,
    "Nc1ccc(cc1)[N+](=O)[O-]": 0,
    "Oc1ccc(O)cc1": 0,
    "CNc1ccc(NC)cc1": 0,
    "ONC(=O)c1ccccc1": 0,
    "OB(O)c1ccccc1": 0,
    "C[N+]#[C-]": 0,
    "CC=[N+]=[N-]": 0,
}


@pytest.mark.parametrize("smiles", DRUG_LIKE)
def test_groups_that_are_ordinary_in_water_need_no_statement(smiles):
    assert charges(from_arrays(*embedded(smiles))) == [DRUG_LIKE[smiles]]


@pytest.mark.parametrize("smiles", [*list(DRUG_LIKE)[6:13], "OCC(O)CO", "CCCC", "C=CCO"])
def test_a_molecule_that_lacks_one_or_two_hydrogens_is_never_computed(smiles):
    numbers, positions = embedded(smiles)
    hydrogens = np.flatnonzero(numbers == 1)
    for lost in [*combinations(hydrogens, 1), *combinations(hydrogens, 2)]:
        with pytest.raises(InputError, match="hydrogens"):
            from_arrays(np.delete(numbers, lost), np.delete(positions, lost, axis=0))


def test_a_counter_ion_settles_an_anion():
    assert charges(from_arrays(["Na", "O", "H"], [[0, 0, 0], [2, 0, 0], [2.96, 0, 0]])) == [1, -1]
    assert charges(from_arrays(*mixture("ammonium", "cyanide"))) == [1, -1]
    with pytest.raises(InputError, match="radical"):
        from_arrays(*mixture("ammonium", "cyanide", "hydroxide"))
    with pytest.raises(InputError, match="Missing hydrogens"):
        from_arrays(*embedded("[NH3+]CCCC[O-]"))


def test_dioxygen_needs_a_multiplicity_whatever_its_charge():
    dioxygen = "OO", [[0, 0, 0], [1.21, 0, 0]]
    for keys in ({}, {"charge": 0}, {"charges": [0]}):
        with pytest.raises(InputError, match=r"triplet.*multiplicities\.1=3"):
            from_arrays(*dioxygen, **keys)
    assert from_arrays(*dioxygen, multiplicities={"O2": 1}).charge == 0


@pytest.mark.parametrize(
    ("names", "keys", "expected"),
    [
        (["hydroxide", "acetate"], {"multiplicities": {1: 2}}, [(0, 2), (-1, 1)]),
        (["nitroxide"], {"multiplicities": {1: 2}}, [(0, 2)]),
        (["catecholate"], {"multiplicities": {1: 2}, "charge": -1}, [(-1, 2)]),
        (["benzene", "acetate"], {"multiplicities": {1: 3}}, [(0, 3), (-1, 1)]),
    ],
)
def test_a_multiplicity_settles_a_radical(names, keys, expected):
    numbers, positions = mixture(*names)
    geometry = Geometry(numbers, positions, range(1, len(numbers) + 1))
    found = make_fragments(geometry, FmoJob.model_validate(as_in_a_file(keys)))
    assert [(each.charge, each.multiplicity) for each in found.fragments] == expected


def test_a_total_that_two_fragments_could_share_either_way_decides_nothing():
    twins = mixture("croconate", "croconate")
    assert charges(from_arrays(*twins, charge=-4)) == [-2, -2]
    with pytest.raises(InputError, match=r"does not decide.*fragment \d.*fragment \d"):
        from_arrays(*twins, charge=-2)
    assert charges(from_arrays(*twins, charge=-2, fragment_charges={2: 0})) == [-2, 0]
    assert charges(from_arrays(*twins, fragment_charges={1: 0, "C5O5": -2})) == [0, -2]


def test_a_total_against_the_valences_is_questioned_or_refused():
    assert "has -2 for 0" in from_arrays(*molecule("benzoquinone"), charge=-2).notes[0]
    with pytest.raises(InputError, match=r"`charge` is -1, but .* give 1"):
        from_arrays(*molecule("guanidinium"), charge=-1)


def test_a_sound_molecule_does_not_make_up_for_missing_hydrogens():
    numbers, positions = mixture("catecholate", "acetate", "acetate")
    lost = np.flatnonzero(numbers == 1)[[-4, -1]]
    with pytest.raises(InputError, match="Missing hydrogens"):
        from_arrays(np.delete(numbers, lost), np.delete(positions, lost, axis=0), charge=-4)


def test_a_nitroxide_is_not_taken_for_an_ion():
    with pytest.raises(InputError, match=r"bonded to 3 atoms.*radical"):
        from_arrays(*molecule("nitroxide"))


@pytest.mark.parametrize("seed", range(10))
def test_nucleotides_keep_their_charges_as_they_vibrate(tmp_path, seed):
    original = MOLECULES.with_name("dinucleotide.pdb")
    random = np.random.default_rng(seed)
    lines = []
    for line in original.read_text().splitlines():
        if line.startswith(("ATOM", "HETATM")):
            moved = [float(line[at : at + 8]) + random.normal(0, 0.025) for at in (30, 38, 46)]
            lines.append(line[:30] + "".join(f"{x:8.3f}" for x in moved) + line[54:])
    (tmp_path / "warm.pdb").write_text("\n".join(lines))
    assert charges(from_file(tmp_path / "warm.pdb")) == charges(from_file(original))


@pytest.mark.parametrize(
    ("symbol", "charge"), [("H", -1), ("H", 1), ("O", -2), ("S", -2), ("N", -3)]
)
def test_a_bare_ion_must_be_stated_and_can_be_in_any_way(symbol, charge):
    atoms = [symbol, *"OHH"], np.vstack([[-4, 0, 0], WATER])
    with pytest.raises(InputError, match="If an ion is meant"):
        from_arrays(*atoms)
    ways = {"charge": charge, "charges": [charge, 0]}
    for key, value in (
        ways | {"atom_charges": {1: charge}, "fragment_charges": {1: charge}}
    ).items():
        assert charges(from_arrays(*atoms, **{key: value})) == [charge, 0]


def test_a_stated_charge_does_not_make_ions_of_a_molecule_in_bohr():
    with pytest.raises(InputError, match='units = "bohr"'):
        from_arrays("OHH", WATER / 0.529, charge=0)


SANDWICH = np.vstack([ring(5, r, z) for z in (1.65, -1.65) for r in (1.21, 2.29)])
CISPLATIN = np.vstack([[0, 0, 0], -2.32 * np.eye(3)[:2], *map(pyramid, 2.05 * np.eye(3)[:2])])
ZINC = np.vstack([[0, 0, 0], 2.25 * TETRAHEDRON[:2], *map(pyramid, 2.05 * TETRAHEDRON[2:])])
METHYLLITHIUM = np.vstack([-1.56 * TETRAHEDRON, *map(pyramid, 2.25 * TETRAHEDRON)])
BENZENE = np.vstack([ring(6, 1.39), ring(6, 2.48)])


@pytest.mark.parametrize(
    ("elements", "positions", "keys", "expected"),
    [
        (
            ["Fe", *"CCCCCHHHHH" * 2],
            np.vstack([[0, 0, 0], SANDWICH]),
            {"charge": 0},
            [("C10H10Fe", 0)],
        ),
        (
            ["Co", *"CCCCCHHHHH" * 2],
            np.vstack([[0, 0, 0], SANDWICH]),
            {"atom_charges": {"Co": 3}},
            [("C10H10Co", 1)],
        ),
        (["Pt", "Cl", "Cl", *"NHHH" * 2], CISPLATIN, {"charge": 0}, [("Cl2H6N2Pt", 0)]),
        (
            ["Pt", "Cl", "Cl", *"NHHH" * 2],
            CISPLATIN,
            {"fragment_charges": {1: 0}},
            [("Cl2H6N2Pt", 0)],
        ),
        (["Zn", "Cl", "Cl", *"NHHH" * 2], ZINC, {}, [("Cl2H6N2Zn", 0)]),
        (["Li", *"CHHH"], np.vstack([[0, 0, 0], pyramid([2, 0, 0])]), {}, [("CH3Li", 0)]),
        (["Li"] * 4 + [*"CHHH" * 4], METHYLLITHIUM, {}, [("C4H12Li4", 0)]),
        (["Li", "H"], [[0, 0, 0], [1.6, 0, 0]], {}, [("HLi", 0)]),
        (
            ["Mn", *"OOOO"],
            np.vstack([[0, 0, 0], 1.63 * TETRAHEDRON]),
            {"charge": -1},
            [("MnO4", -1)],
        ),
        (["Na", "Na"], [[0, 0, 0], [3.08, 0, 0]], {"charge": 0}, [("Na2", 0)]),
        (["Li", "Li"], [[0, 0, 0], [2.8, 0, 0]], {"charge": 0}, [("Li2", 0)]),
        (["Na", "Cl"], [[0, 0, 0], [2.4, 0, 0]], {}, [("Na", 1), ("Cl", -1)]),
        (["K", *"CCCCCCHHHHHH"], np.vstack([[0, 0, 2.8], BENZENE]), {}, [("K", 1), ("C6H6", 0)]),
        (["Zn", *"OHH"], np.vstack([[-2, 0, 0], WATER]), {}, [("Zn", 2), ("H2O", 0)]),
    ],
)
def test_a_metal_compound_is_one_fragment_but_a_salt_is_ions(elements, positions, keys, expected):
    assert described(from_arrays(elements, positions, **keys)) == expected
    if keys:
        with pytest.raises(InputError, match=r"does not show the charge|If an ion is meant"):
            from_arrays(elements, positions)


@pytest.mark.parametrize(
    ("metal", "keys"), [("Mg", {}), ("Zn", {}), ("Ni", {"atom_charges": {"Ni": 2}})]
)
def test_a_porphyrin_on_a_metal_is_its_dianion(metal, keys):
    quarter = [[2.05, 0], [2.86, 1.1], [2.86, -1.1], [4.25, 0.68], [4.25, -0.68], [2.42, 2.42]]
    quarter += [[5.1, 1.34], [5.1, -1.34], [3.19, 3.19]]
    turns = Rotation.from_euler("z", [[0], [90], [180], [270]], degrees=True)
    positions = np.vstack([turn.apply(np.pad(quarter, ((0, 0), (0, 1)))) for turn in turns])
    numbers = "NCCCCCHHH" * 4
    system = from_arrays([*numbers, metal], [*positions, positions.mean(axis=0)], **keys)
    assert charges(system) == [0]


def test_a_metal_takes_what_the_total_charge_leaves():
    aquo = ["Fe", "O", "H", "H", "Cl"], np.vstack([[-2.1, 0, 0], WATER, [-7, 0, 0]])
    low_spin = {"multiplicities": {"Fe": 1}}
    assert charges(from_arrays(*aquo, charge=1, **low_spin)) == [2, 0, -1]
    assert charges(from_arrays(*aquo, atom_charges={"fe": 2}, **low_spin)) == [2, 0, -1]
    with pytest.raises(InputError, match=r"unpaired electrons.*multiplicities\.1="):
        from_arrays(*aquo, charge=1)
    with pytest.raises(InputError, match=r"charge of atom 1 \(Fe\)"):
        from_arrays(*aquo)
    with pytest.raises(InputError, match="odd number of electrons"):
        from_arrays(*aquo, charge=2, **low_spin)


def test_a_sheet_too_large_to_compute_is_refused():
    cells = np.mgrid[:30, :30].reshape(2, -1).T @ [[2.46, 0, 0], [1.23, 2.13, 0]]
    with pytest.raises(InputError, match="1,800 atoms, over the limit of 1,000"):
        from_arrays([6] * 1800, np.vstack([cells, cells + np.array([0, 1.42, 0])]))


def test_a_distorted_neutral_molecule_is_not_taken_for_an_ion():
    crude = read_xyz(MOLECULES.with_name("crude-porphine.xyz"), "angstrom")(1)
    with pytest.raises(InputError, match="fragment_charges"):
        from_arrays(crude.numbers, crude.positions_angstrom)
    assert from_arrays(crude.numbers, crude.positions_angstrom, charge=0).charge == 0

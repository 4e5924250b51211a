import doctest
from types import SimpleNamespace

import numpy as np
import pytest
from pyscf import gto, mp, scf
from scipy.spatial.transform import Rotation

import nican_fmo
from nican.errors import InputError
from nican_fmo import api, loading
from nican_fmo.integrals import basis_sets, libraries
from nican_fmo.model.geometry import ANGSTROM_PER_BOHR
from nican_fmo.model.results import KCAL_PER_HARTREE
from places import ROOT

WATERS = loading.from_file(ROOT / "examples" / "water16.xyz")
EXACT = {"resppc": 0, "resdim": 0, "rcorsd": 0, "ritrim": [0, 0, 0, 0]}
ETHANE_AND_WATER = (
    [6, 1, 1, 1, 6, 1, 1, 1, 8, 1, 1],
    [
        *([0, 0, 0.765], [1.02, 0, 1.16], [-0.51, 0.883, 1.16], [-0.51, -0.883, 1.16]),
        *([0, 0, -0.765], [-1.02, 0, -1.16], [0.51, 0.883, -1.16], [0.51, -0.883, -1.16]),
        *([3.4, 0.2, 0], [3.9, 0.95, 0.3], [4.05, -0.45, -0.25]),
    ],
)
CUT = {"fragments": ["1-4", "5-8", "9-11"], "cut_bonds": [(1, 5)]}


def lowest_by_pyscf(mole):
    """The least RHF energy that PySCF finds from two guesses, following each instability."""
    energies = []
    for guess in ("minao", "1e"):
        field = mole.RHF().newton().run(init_guess=guess)
        for _ in range(8):
            orbitals, _, stable, _ = field.stability(return_status=True)
            if stable:
                break
            field.kernel(orbitals, field.mo_occ)
        energies.append(field.e_tot)
    return min(energies)


def waters(count):
    return WATERS.numbers[: 3 * count], WATERS.positions_angstrom[: 3 * count]


@pytest.mark.parametrize(
    ("case", "key", "energy"),
    [
        ("main/water3-sto3g", "fmo2_rhf", -224.910612407),
        ("fmo/water3-fmo3-mp2", "fmo3_mp2", -228.615831053),
        ("fmo/ethanol-water-cut", "fmo2_rhf", -227.107865393),
        ("fmo/gly3-mp2", "fmo2_mp2", -857.100259904),
        ("fmo/water16-populations", "fmo2_rhf", -1216.36978446),
    ],
)
def test_energies_of_gamess_and_openfmo(shared, case, key, energy):
    """The last value is OpenFMO's, and the others are stated in GAMESS's sample inputs."""
    result = nican_fmo.run(shared / "cases" / f"{case}.toml")
    assert result.energies[key] == pytest.approx(energy, abs=1e-7)


def test_decomposition_of_gamess(shared):
    """The values are those that GAMESS prints for this water trimer."""
    pairs = nican_fmo.run(shared / "cases/fmo/water3-fmo3-mp2.toml").pairs
    parts = pairs.electrostatic[0], pairs.exchange[0], pairs.ct_mix[0], pairs.dispersion[0]
    kcal = KCAL_PER_HARTREE * np.array(parts)
    assert kcal == pytest.approx([-9.826, 5.191, -2.516, -1.599], abs=1e-3)
    assert pairs.charge_transfer == pytest.approx([0.0282, -0.027, 0.0251], abs=1e-4)


@pytest.mark.parametrize(
    ("molecule", "keys", "frozen"),
    [
        (waters(2), {"basis": "6-31g*", "cartesian": True, "order": 2}, 2),
        (ETHANE_AND_WATER, {"basis": "6-31g*", "cartesian": False, "order": 3, **CUT}, 3),
        (([11, 17, 2], [[0, 0, 0], [0, 0, 2.5], [3, 0, 0]]), {"basis": "6-31g", "order": 3}, 10),
    ],
)
def test_full_order_is_the_unfragmented_calculation(molecule, keys, frozen):
    result = nican_fmo.run(*molecule, method="mp2", approximations=EXACT, **keys)
    numbers, cartesian = list(map(int, molecule[0])), result.system.cartesian
    elements = {number: basis_sets.load(keys["basis"], number, cartesian) for number in numbers}
    positions = np.array(molecule[1]) / ANGSTROM_PER_BOHR
    mole, _ = libraries.molecule(elements, numbers, positions, cartesian)
    whole = scf.RHF(mole).run(conv_tol=1e-12)
    order = keys["order"]
    assert result.energies[f"fmo{order}_rhf"] == pytest.approx(whole.e_tot, abs=1e-7)
    correlated = mp.MP2(whole, frozen=frozen).run().e_tot
    assert result.energies[f"fmo{order}_mp2"] == pytest.approx(correlated, abs=1e-7)
    assert result.mulliken_charges == pytest.approx(whole.mulliken_pop(verbose=0)[1], abs=1e-5)
    assert result.dipole_debye == pytest.approx(whole.dip_moment(verbose=0), abs=1e-4)


def test_turning_and_renumbering_change_nothing():
    numbers, positions = ETHANE_AND_WATER
    before = nican_fmo.run(numbers, positions, basis="sto-3g", **CUT)
    moved = Rotation.random(rng=2).apply(positions) + 50
    after = nican_fmo.run(
        numbers, moved, basis="sto-3g", **CUT | {"fragments": CUT["fragments"][::-1]}
    )
    assert after.energies == pytest.approx(before.energies, abs=1e-7)
    assert after.pairs.exchange == pytest.approx(before.pairs.exchange[::-1], abs=1e-7)
    transfer = before.pairs.charge_transfer[::-1]
    assert after.pairs.charge_transfer == pytest.approx(-transfer, abs=1e-6)
    assert abs(before.pairs.exchange[1:]).max() < 0.01  # The projector has no part in it.


def test_decomposition_of_a_cut_bond_is_that_of_gamess():
    """Its sample of PIEDA states these for ethane. Generated hybrids move EX by 4e-3."""
    half, side, top = 1.53336566 / 2, 1.027662, 1.130017
    turns = np.radians([90, 210, 330])
    methyl = np.column_stack([side * np.cos(turns), side * np.sin(turns), [top] * 3])
    methyl = np.vstack([[0, 0, half], methyl])
    keys = {"method": "mp2", "fragments": ["1-4", "5-8"], "cut_bonds": [(1, 5)]}
    pairs = nican_fmo.run([6, 1, 1, 1] * 2, np.vstack([methyl, -methyl]), **keys).pairs
    parts = np.ravel([pairs.electrostatic, pairs.exchange, pairs.ct_mix, pairs.dispersion])
    assert parts == pytest.approx([-14.806745, -0.254833, -0.077003, -0.042005], abs=5e-3)


@pytest.mark.parametrize(("ion", "basis"), [("K", "6-31g*"), ("Ca", "6-31g*"), ("Cs", "def2-svp")])
def test_a_shallow_core_stays_frozen_beside_a_water(ion, basis):
    """Freezing the dimer's lowest orbitals instead gave 21, 4 and 81 kcal/mol."""
    positions = [[0, 0, -2.7], [0, 0, 0], [0.76, 0, 0.59], [-0.76, 0, 0.59]]
    pairs = nican_fmo.run([ion, "O", "H", "H"], positions, basis=basis, method="mp2").pairs
    assert -4 < KCAL_PER_HARTREE * pairs.dispersion[0] < 0


def test_nearly_dependent_functions_let_the_field_settle():
    atoms = "C 0 0 0; C 0 0 1.2; H 0 0 -1.06; H 0 0 2.26; He 3 0 0"
    mole = gto.M(atom=atoms, basis="d-aug-cc-pvdz", cart=True, verbose=0)
    whole = mole.RHF().run().e_tot  # FMO2 of two fragments is the whole system's energy.
    assert nican_fmo.run(mole).energies["fmo2_rhf"] == pytest.approx(whole, abs=1e-5)


def test_diffuse_functions_do_not_prolong_the_sweeps():
    """Over the functions themselves, benzene's density went on changing for 50 sweeps."""
    turns = np.arange(6) * np.pi / 3
    ring = np.column_stack([np.cos(turns), np.sin(turns), np.zeros(6)])
    positions = np.vstack(
        [1.39 * ring, 2.47 * ring, [[0, 0.1, 3.4], [0, 0, 2.44], [0.93, 0.1, 3.6]]]
    )
    keys = {"basis": "6-31++g", "order": 1, "scf": {"max_sweeps": 15}}
    result = nican_fmo.run([6] * 6 + [1] * 6 + [8, 1, 1], positions, **keys)
    # The value is from benchmarks/fmo/plain_pyscf.py, which shares no code with the product.
    assert result.energies["fmo1_rhf"] == pytest.approx(-306.620036, abs=1e-6)


def test_fragment_without_electrons():
    keys = {"fragments": [[1], [2]], "charges": [1, 0], "basis": "cc-pvdz", "method": "mp2"}
    result = nican_fmo.run(["H", "He"], [[0, 0, 0], [0, 0, 2.5]], **keys)
    whole = gto.M(atom="H 0 0 0; He 0 0 2.5", basis="cc-pvdz", charge=1, verbose=0).RHF().run()
    assert result.energies["fmo2_mp2"] == pytest.approx(whole.MP2().run().e_tot, abs=1e-6)


def test_table_of_another_basis_is_refused():
    with pytest.raises(InputError, match="5 numbers, but carbon has 15"):
        nican_fmo.run(*ETHANE_AND_WATER, hybrids=np.eye(5), **CUT)
    with pytest.raises(InputError, match="far from orthonormal"):
        nican_fmo.run(*ETHANE_AND_WATER, basis="sto-3g", hybrids=np.zeros((5, 5)), **CUT)


@pytest.mark.parametrize(("basis", "frozen"), [("def2-svp", 10), ("lanl2dz", 1)])
def test_core_potentials(basis, frozen):
    atoms = "I 0 0 0; H 0 0 1.61; O 0 0.1 3.7; H 0.76 0.3 4.25; H -0.76 0.3 4.25"
    mole = gto.M(atom=atoms, basis=basis, ecp={"I": basis}, verbose=0)
    result, whole = nican_fmo.run(mole, method="mp2"), mole.RHF().run(conv_tol=1e-11)
    assert result.energies["fmo2_mp2"] == pytest.approx(whole.MP2(frozen).run().e_tot, abs=2e-6)
    assert result.dipole_debye == pytest.approx(whole.dip_moment(verbose=0), abs=1e-4)


def test_iron_finds_the_state_that_its_ligand_favours():
    atoms = "Fe 0 0 -2.1; O 0 0 0; H 0.76 0 0.59; H -0.76 0 0.59"
    mole = gto.M(atom=atoms, basis="6-31g", charge=2, verbose=0)
    energy = nican_fmo.run(mole).energies["fmo2_rhf"]
    assert energy == pytest.approx(lowest_by_pyscf(mole), abs=1e-4)


@pytest.mark.parametrize(
    ("atoms", "basis", "charge"),
    [
        ("Al 0 0 0; H 2.11 0 0; O 3.09 0 0", "6-31g", 2),
        ("Zn 0 0 0; Cl 2.1 0 0", "sto-3g", 1),
        ("Cu 0 0 -2; N 0 0 0; H 0.95 0 0.36; H -0.48 0.82 0.36; H -0.48 -0.82 0.36", "sto-3g", 1),
    ],
    ids=["aluminium", "zinc", "copper"],
)
def test_an_ion_pair_does_not_stay_in_an_excited_state(atoms, basis, charge):
    mole = gto.M(atom=atoms, basis=basis, charge=charge, verbose=0)
    energy = nican_fmo.run(mole).energies["fmo2_rhf"]
    assert energy == pytest.approx(lowest_by_pyscf(mole), abs=1e-4)


def test_direct_minimisation_takes_over_and_changes_no_term():
    usual = nican_fmo.run(*ETHANE_AND_WATER, basis="sto-3g", **CUT)
    hurried = nican_fmo.run(*ETHANE_AND_WATER, basis="sto-3g", scf={"max_cycles": 3}, **CUT)
    assert hurried.energies["fmo2_rhf"] == pytest.approx(usual.energies["fmo2_rhf"], abs=1e-7)
    assert hurried.pairs.exchange == pytest.approx(usual.pairs.exchange, abs=1e-7)


def test_mole_and_atoms_give_the_result_of_arrays():
    numbers, positions = waters(2)
    wanted = nican_fmo.run(numbers, positions, basis="6-31g*", cartesian=True).energies
    mole = gto.M(
        atom=list(zip(numbers.tolist(), positions, strict=True)), basis="6-31g*", cart=True
    )
    atoms = SimpleNamespace(
        get_atomic_numbers=lambda: numbers, get_positions=lambda: positions, get_pbc=lambda: [0] * 3
    )
    assert nican_fmo.run(mole).energies == pytest.approx(wanted, abs=1e-10)
    assert nican_fmo.run(atoms, cartesian=True).energies == wanted
    with pytest.raises(InputError, match="unpaired"):
        nican_fmo.run(gto.M(atom="O 0 0 0", spin=2))
    with pytest.raises(InputError, match="with positions"):
        nican_fmo.run(numbers)


def test_example_in_the_docstring():
    assert doctest.testmod(api) == (0, 2)

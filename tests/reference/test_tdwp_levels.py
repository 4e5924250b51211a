"""Bound levels against closed forms, other coordinates and the paper authors' program."""

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, eigsh

import nican_tdwp
from nican.errors import InputError
from nican_tdwp.model.constants import CM1, DALTON, EV
from tdwp_jobs import atoms, cosine, h3, length, morse, python_surface, water

H, OXYGEN = 1.00782503, 15.99491462


def levels(elements, count, L=0, surface=None, **keys):
    surface = surface or python_surface(water)
    table = {"surface": surface, "atoms": atoms(*elements), "initial": {"L": L}}
    return nican_tdwp.run(table, compute="levels", levels=count, **keys)


def test_a_diatom_has_the_morse_levels():
    result = nican_tdwp.run(h3(), compute="levels", levels=12)
    depth, v = 4.7462 * EV, np.arange(12) + 0.5
    quantum = 1.02766 * np.sqrt(2 * depth / (H * DALTON / 2))
    expected = quantum * v - (quantum * v) ** 2 / (4 * depth)
    assert result.levels_cm1 == pytest.approx(expected / CM1, abs=0.01)
    assert result.labels[3] == "v=3 j=0"


def water_in_radau_coordinates(count, surface=water):
    """Shares nothing with the solver: two Radau vectors on sinc grids, and a Legendre DVR."""
    m, r = H * DALTON, np.linspace(1.15, 3.0, 24)
    apart = np.subtract.outer(range(len(r)), range(len(r)))
    sinc = np.where(apart, 2 / np.maximum(apart**2, 1), np.pi**2 / 3) * (-1.0) ** apart
    radial = sinc / (2 * m * (r[1] - r[0]) ** 2)
    cos, weights = np.polynomial.legendre.leggauss(36)
    j = np.arange(len(cos))
    legendre = np.polynomial.legendre.legvander(cos, j[-1]) * np.sqrt(np.outer(weights, j + 0.5))
    j_squared = (legendre * j * (j + 1)) @ legendre.T
    r1, r2, c = np.meshgrid(r, r, cos, indexing="ij")
    first = np.stack([r1 * np.sqrt(1 - c**2), 0 * c, r1 * c], axis=-1)
    second = np.stack([0 * c, 0 * c, r2], axis=-1)
    oxygen = (first + second) / 2 * (1 - np.sqrt((OXYGEN + 2 * H) / OXYGEN))
    potential = surface(np.stack([first, first, oxygen, second], axis=-2))

    def apply(vector):
        wave = vector.reshape(c.shape)
        bend = (r1**-2 + r2**-2) / (2 * m) * (wave @ j_squared)
        return (np.tensordot(radial, wave, 1) + radial @ wave + bend + potential * wave).ravel()

    start = np.random.default_rng(0).random(c.size)
    matrix = LinearOperator((c.size,) * 2, apply)
    return np.sort(eigsh(matrix, count, which="SA", v0=start, ncv=40, tol=1e-9)[0]) / CM1


def test_water_against_other_coordinates():
    result = levels(["H", "H", {"element": "O", "mass_u": OXYGEN}, "H"], 8)
    assert result.levels_cm1 == pytest.approx(water_in_radau_coordinates(8), abs=0.01)
    assert result.error.max() < 0.01
    assert result.labels[:5] == ["(0,0,0)", "(0,1,0)", "(0,2,0)", "(1,0,0)", "(0,0,1)"]


def test_rotating_semiheavy_water_does_not_care_which_atom_is_called_Y():
    one, other = (levels(elements, 6, L=2) for elements in ("HHOD", "HDOH"))
    assert one.levels_cm1 == pytest.approx(other.levels_cm1, abs=0.005)
    assert one.labels == other.labels
    rotations = [f"Ka={a} Kc={c}" for a, c in ((0, 2), (1, 2), (1, 1), (2, 1), (2, 0))]
    assert one.labels[:5] == [f"(0,0,0) L=2 {rotation}" for rotation in rotations]
    assert one.data["parities"][:5] == [1, 1, -1, -1, 1]


def floppy(positions):
    """Bent at 135 degrees, and straight at only 1,500 cm-1."""
    first, second = (positions[..., n, :] - positions[..., 2, :] for n in (1, 3))
    return (
        morse(length(first)) + morse(length(second)) + 0.08 * (cosine(first, second) + 0.707) ** 2
    )


def test_a_molecule_that_can_straighten():
    elements = ["H", "H", {"element": "O", "mass_u": OXYGEN}, "H"]
    expected = water_in_radau_coordinates(5, floppy)
    assert levels(elements, 5, surface=python_surface(floppy)).levels_cm1 == pytest.approx(
        expected, abs=0.01
    )
    in_sines = {"beta": {"range_rad": [1, 3.14]}}
    stated = levels(elements, 5, surface=python_surface(floppy), grid=in_sines)
    assert (stated.levels_cm1 - expected).max() > 10
    assert stated.error == pytest.approx(stated.levels_cm1 - expected, abs=0.1)


def test_rotating_levels_near_linearity_do_not_care_which_atom_is_called_Y():
    """Odd and even k have their own functions, and k is another projection in each frame."""
    one, other = (levels(elements, 8, 3, python_surface(floppy)) for elements in ("HHOD", "HDOH"))
    assert one.levels_cm1 == pytest.approx(other.levels_cm1, abs=0.02)


def test_a_planar_reactant_has_no_doublets():
    def methyl(p):
        bonds = [p[:, n] - p[:, 2] for n in (1, 3, 4)]
        bends = sum((cosine(bonds[n], bonds[n - 1]) + 0.5) ** 2 for n in range(3))
        volume = (np.cross(bonds[0], bonds[1]) * bonds[2]).sum(axis=1)
        return sum(morse(length(b), bond=2.04) for b in bonds) + 0.06 * bends + 3e-4 * volume**2

    result = levels("HHCHH", 2, surface=python_surface(methyl), accuracy="draft")
    assert result.labels == ["(0,0,0,0)", "(0,1,0,0)"]
    assert result.data["parities"] == [1, -1]


def linear(p):
    bonds = p[..., 1, :] - p[..., 2, :], p[..., 3, :] - p[..., 2, :]
    return sum(morse(length(bond)) for bond in bonds) + 0.1 * (1 + cosine(*bonds))


def test_a_linear_reactant():
    elements = ["H", "H", {"element": "O", "mass_u": OXYGEN}, "H"]
    still = levels(elements, 3, surface=python_surface(linear))
    assert still.levels_cm1 == pytest.approx(water_in_radau_coordinates(3, linear), abs=0.01)
    assert still.labels == ["(0,0,0)", "(0,2,0)", "(1,0,0)"]
    one, other = (levels(atoms, 3, 1, python_surface(linear)) for atoms in ("HHOD", "HDOH"))
    assert one.levels_cm1 == pytest.approx(other.levels_cm1, abs=0.02)
    assert sorted(one.labels) == ["(0,0,0) L=1 l=0", "(0,1,0) L=1 l=1 e", "(0,1,0) L=1 l=1 f"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"initial": {"level": "(0,1,0)"}}, "Set initial.L"),
        ({"grid": {"beta": {"range_rad": [2, 3.14]}}}, "legendre"),
    ],
)
def test_what_a_linear_reactant_cannot_have_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        nican_tdwp.plan(h3(surface=python_surface(linear), atoms=atoms(*"HHOH"), **keys))


def test_five_atoms_that_come_into_line_own_up_to_it():
    def open_jawed(p):
        y, z1, z2 = (p[:, n] - p[:, 2] for n in (1, 3, 4))
        bends = 0.03 * (cosine(z1, z2) + 0.85) ** 2
        bends += 0.08 * ((cosine(y, z1) + 0.1) ** 2 + (cosine(y, z2) + 0.1) ** 2)
        return sum(morse(length(bond)) for bond in (y, z1, z2)) + bends

    job = h3(surface=python_surface(open_jawed), atoms=atoms(*"HHNHH"), accuracy="draft")
    with pytest.raises(InputError, match="come into line"):
        nican_tdwp.plan(job)


def test_rotating_ammonia_against_the_authors_program(shared):
    result = nican_tdwp.run(shared / "cases/main/nh3-levels-rotating.toml")
    expected = np.array([7324.911545, 7324.922702, 7325.716488, 7325.727319, 7328.777368])
    assert np.diff(result.levels_cm1[:5]) == pytest.approx(np.diff(expected), abs=1e-3)
    ends = ["+ L=1 K=1"] * 2 + ["- L=1 K=1"] * 2 + ["+ L=1 K=0", "- L=1 K=0"]
    assert result.labels == [f"(0,0,0,0){end}" for end in ends]


def test_the_convergence_mode_finds_the_starved_coordinate():
    result = levels("HHOH", 4, grid={"beta": {"points": 5}}, convergence=True)
    assert result.data["convergence"]["limited_by"] == "beta points"
    off = np.abs(result.levels_cm1 - levels("HHOH", 4).levels_cm1)
    assert off.max() == pytest.approx(result.error.max(), rel=0.3)


def test_stored_levels_follow_the_surface_and_survive_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = levels("HHOH", 2).levels_cm1
    stored = list(tmp_path.glob("nican/tdwp/levels/*"))
    assert stored
    stiffer = levels("HHOH", 2, surface=python_surface(lambda p: 1.001 * water(p)))
    assert stiffer.levels_cm1 == pytest.approx(first * 1.0005, rel=2e-5)
    for path in stored:
        path.write_bytes(path.read_bytes()[:500])
    assert levels("HHOH", 2).levels_cm1 == pytest.approx(first, abs=1e-4)


def test_a_fast_rotor_gets_room_for_its_stretched_bond():
    job = h3(compute="levels", levels=2, initial={"L": 30})
    ample = nican_tdwp.run(job, grid={"R3": {"range_bohr": [0.4, 9], "points": 150}})
    assert nican_tdwp.run(job).levels_cm1 == pytest.approx(ample.levels_cm1, abs=0.01)


def test_a_range_that_squeezes_a_diatom_shows_in_the_error():
    job = h3(compute="levels", levels=3)
    squeezed = nican_tdwp.run(job, grid={"R3": {"range_bohr": [1, 2]}})
    wrong_by = squeezed.levels_cm1 - nican_tdwp.run(job).levels_cm1
    assert (wrong_by > 100).all()
    assert squeezed.error == pytest.approx(wrong_by, rel=0.3)


def test_the_convergence_mode_finds_a_range_that_squeezes_the_bend():
    result = levels("HHOH", 2, grid={"beta": {"range_rad": [1.6, 2.1]}}, convergence=True)
    assert result.data["convergence"]["limited_by"] == "ranges"


@pytest.mark.parametrize("keys", [{"compute": "levels", "levels": 15}, {"initial": {"level": 14}}])
def test_a_rotor_above_its_dissociation_is_refused(keys):
    initial = {"L": 10, **keys.get("initial", {})}
    with pytest.raises(InputError, match="no bound level v = 14 with j = 10"):
        nican_tdwp.run(h3(**keys) | {"initial": initial})


@pytest.mark.parametrize("elements", ["HHOD", "HDOH"])
def test_the_modes_of_HOD_have_their_customary_numbers(elements):
    result = levels(elements, 6, accuracy="draft")
    OD, bend, OH = result.data["reactant"]["harmonic_cm1"]
    assert bend < OD < OH
    assert result.labels[1] == "(0,1,0)"
    assert result.labels.index("(1,0,0)") < result.labels.index("(0,0,1)")


def test_a_bend_without_points_does_not_take_the_name_of_a_stretch():
    held = {"grid": {"beta": {"points": 1}}}
    result = levels("HHOH", 4, **held)
    assert result.labels == ["(0,0,0)", "(1,0,0)", "(0,0,1)", "(2,0,0)"]
    collision = {"surface": python_surface(water), "atoms": atoms(*"HHOH"), "accuracy": "draft"}
    with pytest.raises(InputError, match=r'no level "\(0,1,0\)"'):
        nican_tdwp.run(collision, energies_ev=[0.5], initial={"level": "(0,1,0)"}, **held)


def test_ammonias_stretches_keep_their_names_on_a_tiny_basis_of_angles():
    grid = {name: {"points": 2} for name in ("R1", "R2", "beta", "gamma")}
    result = levels("HHNHH", 10, surface="model-nh4", grid=grid | {"theta": {"points": 1}})
    stretch = result.levels_cm1[result.labels.index("(1,0,0,0)+")] - result.levels_cm1[0]
    assert stretch == pytest.approx(3300, abs=150)

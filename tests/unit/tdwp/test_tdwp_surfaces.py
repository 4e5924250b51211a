"""Each kind of surface gives the right energies, and a faulty one is named with its geometry."""

import re
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import nican_tdwp
from nican.errors import InputError
from nican_tdwp.model import extras
from nican_tdwp.model.constants import ANGSTROM, EV
from nican_tdwp.model.surface_settings import SurfaceSettings
from nican_tdwp.reactant import minimum
from nican_tdwp.surfaces import fortran
from nican_tdwp.surfaces.files import files_digest, sources_digest
from nican_tdwp.surfaces.mending import mended
from tdwp_jobs import (
    atoms,
    h3,
    hydrogens,
    length,
    morse,
    needs_chempotpy,
    needs_gfortran,
    python_surface,
)
from tdwp_jobs import study as studied


def energy_ev(surface, elements, bohr):
    potential = studied(h3(surface=surface, atoms=atoms(*elements))).reactant.potential
    return potential.surface.energy([tuple(atom) for atom in np.array(bohr)]) / EV, potential.zero


def test_a_kept_minimum_serves_until_the_surface_changes_around_it(monkeypatch):
    """The surface's code stays the same, and so do its values where the search starts."""
    searches = []
    search = minimum._minimise
    monkeypatch.setattr(minimum, "_minimise", lambda *given: searches.append(1) or search(*given))

    def found(tilt):
        def energy(points):
            x = points[:, 0]
            return (x - 2) ** 2 - tilt * np.maximum(x - 1.5, 0)

        return minimum._kept_minimum(energy, np.ones(1), "a parabola")[0][0]

    assert found(0) == found(0) == pytest.approx(2)
    assert len(searches) == 1
    assert found(0.2) == pytest.approx(2.1)


@pytest.mark.parametrize(
    ("name", "elements", "expected"),
    [("leps-h3", "HHH", 0.2965055), ("leps-fh2", "FHH", -0.0911987)],
)
def test_built_in_surfaces(name, elements, expected):
    energy, zero = energy_ev(name, elements, [[-2, 0.5, 0], [0, 0, 0], [1.5, 0, 0]])
    assert energy - zero / EV == pytest.approx(expected, abs=1e-6)


@needs_chempotpy
@pytest.mark.parametrize(
    ("name", "elements", "angstrom", "expected"),
    [
        ("FH2_GEN_6SEC_1993", "HFH", [[2.2, 0.3, 0], [0, 0, 0], [1.5, 0, 0]], 0.0514556),
        (
            "oh3_leps_se_1986",
            "HHOH",
            [[2.1, 0.2, 0], [1.25, 0, 0.1], [0, 0, 0], [-0.4, 0.9, 0]],
            0.3561025,
        ),
        (
            "NH4_VBMM_2010",
            "HHNHH",
            [[2.15, 0, 0.1], [1.28, 0, 0], [0, 0, 0], [-0.3, 0.95, 0], [-0.3, -0.4, 0.85]],
            -14.499308,
        ),
    ],
)
def test_chempotpy_gets_its_atoms_in_its_own_order(name, elements, angstrom, expected):
    energy, _ = energy_ev(f"chempotpy:{name}", elements, np.array(angstrom) * ANGSTROM)
    assert energy == pytest.approx(expected, abs=2e-6)


@needs_chempotpy
@pytest.mark.parametrize(
    ("name", "elements", "message"),
    [
        ("NH4_VBMM_1997", "HHNHH", r"hole(.|\n)*Z2 H"),
        ("NH4_VBMM_2010", "HHH", "for 5 atoms"),
        ("FH2_GEN_6SEC_1993", "HHH", "does not take the atoms H H H"),
        ("CH4_GEN_SP_2001", "HHCHH", "faulty as chempotpy ships it"),
        ("OH2_GEN_SL1979", "OHH", "only where the three atoms are in line"),
        ("NaH2_LEPS_6_2000_DPEM", ["Na", "H", "H"], "chempotpy:NaH2_LEPS_6_2000 gives the lowest"),
        ("Aln_ER", ["Al"] * 3, "clusters of any size"),
        ("NH4_VBMM_2011", "HHNHH", "Did you mean 'NH4_VBMM_2010'"),
    ],
)
def test_faulty_published_surfaces(name, elements, message):
    with pytest.raises(InputError, match=message):
        studied(h3(surface=f"chempotpy:{name}", atoms=atoms(*elements)))


@needs_chempotpy
@pytest.mark.parametrize(
    ("name", "X", "barrier_ev"),
    [("ClH2_LEPS_ALTG2_1996", "Cl", 0.342), ("FH2_GEN_6SEC_1993", "F", 0.03)],
)
def test_surfaces_that_repeat_their_set_up_or_stop_in_line(name, X, barrier_ev):
    found = studied(h3(surface=f"chempotpy:{name}", atoms=atoms(X, "H", "H")))
    assert found.reactant.minimum["R3"] == pytest.approx(1.401, abs=0.003)
    assert found.survey.barrier() / EV == pytest.approx(barrier_ev, abs=0.04)


@needs_chempotpy
@pytest.mark.parametrize(
    ("name", "elements", "new_bond", "old_bond", "expected_ev"),
    [("FH2O_PIPNN", "FHOH", 0.917, 0.970, -0.70), ("H3S_PIPNN", "HHSH", 0.741, 1.341, -0.58)],
)
def test_mended_networks_give_the_reaction_energy(name, elements, new_bond, old_bond, expected_ev):
    """The expected values are differences of bond energies, without zero-point motion."""
    products = [[9, 0, new_bond], [9, 0, 0], [0, 0, 0], [0, old_bond, 0]]
    energy, zero = energy_ev(f"chempotpy:{name}", elements, np.array(products) * ANGSTROM)
    assert energy - zero / EV == pytest.approx(expected_ev, abs=0.05)


@needs_chempotpy
@pytest.mark.slow
@pytest.mark.parametrize("name", ["CH5_VBMM_CBG_2009", "CH5_GEN_J1_1987"])
def test_X_takes_Y_from_methane_with_the_reaction_energy(name):
    """Another order of the like atoms costs 0.9 eV or more."""
    planar = [[1.093 * np.cos(turn), 1.093 * np.sin(turn), 0] for turn in (0, 2.0944, 4.1888)]
    products = np.array([[0, 0.01, 9.741], [0, 0, 9], [0, 0, 0], *planar]) * ANGSTROM
    energy, zero = energy_ev(f"chempotpy:{name}", "HHCHHH", products)
    assert energy - zero / EV == pytest.approx(0.12, abs=0.02)


@needs_gfortran
def test_a_set_up_in_every_call_is_run_once(tmp_path):
    source = """
      module weights
      real(8), allocatable :: w(:)
      integer :: reads = 0
      end module
      subroutine pes(x, igrad, path, p)
      use weights
      character(len=1024) path
      real(8) x(3, 3), p
      call pes_init(path)
      p = w(1)
      deallocate(w)
      endsubroutine
      subroutine pes_init(path)
      use weights
      character(len=1024) path
      reads = reads + 1
      allocate(w(1))
      w = reads
      end
    """
    (tmp_path / "fit.f90").write_text(mended("fit", source.rstrip() + "\n"))
    arguments = ["coordinates", 0, {"text": "here"}, "energy"]
    surface = opened(tmp_path, routine="pes", arguments=arguments)
    assert surface.energy([(np.arange(3.0), 0, n) for n in range(3)]).tolist() == [1, 1, 1]


@needs_gfortran
def test_a_stuck_routine_is_ended(tmp_path, monkeypatch):
    (tmp_path / "fit.f90").write_text("subroutine pot(x, v)\nif (x > 0) call sleep(999)\nend\n")
    surface = opened(tmp_path, routine="pot", precision="single")
    surface.energy([(0, 0, n) for n in range(3)])
    monkeypatch.setattr(fortran, "_SILENCE_LIMIT_S", 0.01)
    with pytest.raises(InputError, match="was stuck"):
        surface.energy([(1, 0, n) for n in range(3)])


@needs_gfortran
def test_a_local_array_left_allocated_gets_advice_that_works(tmp_path):
    (tmp_path / "fit.f90").write_text(
        "subroutine pot(x, v)\nreal, allocatable :: w(:)\nprint *, repeat('-', 900)\n"
        "allocate(w(2))\nw = x\nv = w(1)\nend\n"
    )
    geometries = [(np.arange(2.0), 0, n) for n in range(3)]
    with pytest.raises(InputError, match=r"already allocated(.|\n)*-fautomatic"):
        opened(tmp_path, routine="pot", precision="single").energy(geometries)
    surface = opened(tmp_path, routine="pot", precision="single", flags=["-fautomatic"])
    assert surface.energy(geometries).tolist() == [0, 1]


def opened(folder, **keys):
    """A surface without the checks of its values."""
    units = {"length_unit": "bohr", "energy_unit": "hartree"}
    settings = SurfaceSettings(fortran="fit.f90", **units, **keys)
    return fortran.fortran_surface(settings, hydrogens([1837.0] * 3), folder)


def test_the_hashes_by_which_checkpoints_know_a_surface_never_change(tmp_path):
    (tmp_path / "fit.f90").write_bytes(b"end\n")
    assert files_digest([tmp_path / "fit.f90"]) == "5a7cf735e006ebde57a3a579ff4cd254"
    assert sources_digest([tmp_path / "fit.f90"], ["-O0"]) == "765d7e64635c966a99470a7ee01d11a8"


def test_a_surface_with_a_memory_is_refused():
    noise = np.random.default_rng(0)
    with pytest.raises(InputError, match="another energy each time"):
        studied(h3(surface=python_surface(lambda p: of_positions(p) + noise.random(len(p)))))


@pytest.mark.parametrize("pip", [True, False])
def test_a_missing_package_says_how_to_install_it_here(monkeypatch, pip):
    monkeypatch.setitem(sys.modules, "chempotpy", None)
    monkeypatch.setattr(extras, "find_spec", lambda _: pip)
    python = re.escape(shlex.quote(sys.executable))
    start = f"{python} -m pip install" if pip else f"uv pip install --python {python}"
    with pytest.raises(InputError, match=rf"`{start} chempotpy==[\d.]+`"):
        studied(h3(surface="chempotpy:H3_GEN_CCI_2002"))


def model(xy, xn, yn):
    """Tells all three distances apart."""
    return morse(yn, 0.17, 1.0, 1.4) + 0.5 * np.exp(-1.5 * xy) + 0.3 * np.exp(-1.2 * xn)


def of_positions(p):
    x, y, n = np.moveaxis(p, -2, 0)
    return model(length(x - y), length(x - n), length(y - n))


Q = {"R": np.linspace(2, 6, 5000), "R3": np.linspace(2.5, 1.1, 5000), "beta_Y": 0.7}
SOURCE = """
module fit
  real(8) :: depth = 0
contains
  real(8) function model(xy, xn, yn)
    real(8) :: xy, xn, yn
    model = depth*(1 - exp(1.4d0 - yn))**2 + 0.5d0*exp(-1.5d0*xy) + 0.3d0*exp(-1.2d0*xn)
  end
  subroutine rows(x, n, v)
    real(8) :: x(3, 3, n), v(n)
    v(1) = model(norm2(x(:,1,1) - x(:,2,1)), norm2(x(:,1,1) - x(:,3,1)), norm2(x(:,2,1) - x(:,3,1)))
  end
end
subroutine prepot
  use fit
  open(7, file='data/depth.dat', status='old')
  read(7, *) depth
  print *, 'fit loaded'
end
subroutine columns(x, v, gradient)
  use fit
  real(8) :: x(3, 3), v, gradient(3, 3), b = 1/0.529177210903d0
  gradient = 0
  v = 27.211386245988d0*model(b*norm2(x(3,:) - x(2,:)), b*norm2(x(3,:) - x(1,:)), &
                              b*norm2(x(2,:) - x(1,:)))
end
real function single(r)
  use fit
  real :: r(3)
  single = model(dble(r(2)), dble(r(3)), dble(r(1)))
end
subroutine shared
  use fit
  real(8) :: r, v
  common /potcm/ r(3), v
  v = model(r(1), r(2), r(3))
end
subroutine fussy(r, v)
  use fit
  real(8) :: r(3), v
  if (r(3) > 30) stop 'bond too long'
  v = model(r(1), r(2), r(3))
end
"""
FORTRAN = {
    "fortran": "fit.f90",
    "setup": "prepot",
    "data_files": ["data/depth.dat"],
    "length_unit": "bohr",
    "energy_unit": "hartree",
}
ROWS = {"routine": "fit::rows", "arguments": ["coordinates", 1, "energy"]}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/depth.dat").write_text("0.17d0\n")
    (tmp_path / "fit.f90").write_text(SOURCE)
    return tmp_path


def potential_of(surface, folder):
    return studied(h3(surface=surface), folder).reactant.potential


def expected():
    return potential_of(python_surface(of_positions), None)(Q)


@needs_gfortran
@pytest.mark.parametrize(
    "calling",
    [
        ROWS,
        {
            "routine": "COLUMNS",
            "arguments": ["coordinates", "energy", "scratch"],
            "coordinates": "cartesian-transposed",
            "atom_order": ["N", "Y", "X"],
            "length_unit": "angstrom",
            "energy_unit": "eV",
        },
        {
            "routine": "single",
            "arguments": ["coordinates"],
            "precision": "single",
            "coordinates": "distances",
            "distances": ["Y-N", "x-y", "N - X"],
        },
        {
            "routine": "shared",
            "arguments": [],
            "coordinates": "distances",
            "coordinates_common": {"name": "potcm"},
            "energy_common": {"name": "potcm", "skip": 3},
        },
    ],
)
def test_fortran_conventions_from_several_threads(folder, calling):
    with ThreadPoolExecutor(3) as pool:
        for energies in pool.map(potential_of(FORTRAN | calling, folder), [Q] * 3):
            assert energies == pytest.approx(expected(), abs=1e-7)


@needs_gfortran
def test_a_shared_library(folder):
    subprocess.run(
        ["gfortran", "-shared", "-fPIC", "fit.f90", "-o", "fit.so"], cwd=folder, check=True
    )
    surface = {key: value for key, value in FORTRAN.items() if key != "fortran"}
    energies = potential_of(surface | ROWS | {"library": "fit.so"}, folder)(Q)
    assert energies == pytest.approx(expected(), abs=1e-10)


@needs_gfortran
def test_a_stop_is_reported_with_its_geometry(folder):
    potential = potential_of(FORTRAN | {"routine": "fussy", "coordinates": "distances"}, folder)
    with pytest.raises(InputError, match=r"Y  H .* 20\.00000(.|\n)*bond too long"):
        potential({"R": 5, "R3": np.array([2, 3, 40, 50.0]), "beta_Y": 1})
    assert potential(Q) == pytest.approx(expected())


@needs_gfortran
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"routine": "absent"}, "no 'absent'"),
        ({"data_files": []}, "depth.dat"),
        ({"data_files": ["lost.dat"]}, "lost.dat is missing"),
        ({"fortran": "bad.f90"}, "could not compile"),
        ({"setup": None}, "implausible|no smooth minimum"),
        ({"length_unit": "angstrom"}, "Check length_unit"),
        ({"energy_unit": "eV"}, "Check energy_unit"),
        ({"atom_order": ["X", "Y", "Y"]}, "each of X, Y, N once"),
    ],
)
def test_faulty_fortran(folder, keys, message):
    (folder / "bad.f90").write_text("subroutine (")
    with pytest.raises(InputError, match=message):
        potential_of(FORTRAN | ROWS | keys, folder)


@needs_gfortran
def test_an_edited_data_file_or_include_changes_the_surface(folder):
    (folder / "fit.f90").write_text(SOURCE.replace("  read(7, *) depth", "include 'read.inc'"))
    (folder / "read.inc").write_text("read(7, *) depth\n")
    found = [potential_of(FORTRAN | ROWS, folder)]
    for name, text in (("data/depth.dat", "0.18\n"), ("read.inc", "depth = 0.19\n")):
        (folder / name).write_text(text)
        found.append(potential_of(FORTRAN | ROWS, folder))
    far = {"R": 50, "R3": np.array([40.0]), "beta_Y": 1}
    assert [p(far)[0] for p in found] == pytest.approx([0.17, 0.18, 0.19])
    assert len({p.key for p in found}) == 3


def test_a_worker_that_starts_after_an_edit_to_the_data_is_refused(folder):
    (folder / "fit.f90").write_text(SOURCE)
    potential = potential_of(FORTRAN | ROWS, folder)
    surface = fortran.fortran_surface(potential.settings, potential.system, folder)
    (folder / "data/depth.dat").write_text("0.18\n")
    with pytest.raises(InputError, match=r"depth.dat has changed"):
        surface.energy([(0, 0, 5), (0, 0, 0), (0, 0, 1.4)])


def test_a_missing_compiler_says_what_to_install(folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    (folder / "fit.f90").write_text(f"! {folder}\n{SOURCE}")
    with pytest.raises(InputError, match="install gfortran"):
        potential_of(FORTRAN | ROWS, folder)


def test_a_python_file_that_takes_one_geometry(folder):
    (folder / "pes.py").write_text(
        "from math import exp\n"
        "def v(r):\n"
        "    assert r[2] < 30, 'too long'\n"
        "    return 0.17*(1 - exp(1.4 - r[2]))**2 + 0.5*exp(-1.5*r[0]) + 0.3*exp(-1.2*r[1])\n"
    )
    surface = python_surface("pes.py", routine="v", vectorised=False, coordinates="distances")
    potential = potential_of(surface, folder)
    assert potential(Q) == pytest.approx(expected())
    with pytest.raises(InputError, match=r"geometry(.|\n)*too long \(pes.py:3\)"):
        potential({"R": 5, "R3": np.array([40.0]), "beta_Y": 1})


def test_an_edit_to_what_a_python_surface_imports_or_reads_changes_it(folder):
    (folder / "pes.py").write_text("from bumpy_fit import v\n")
    surface = python_surface("pes.py", routine="v", coordinates="distances")

    def key(bump, comment=""):
        (folder / "bump.txt").write_text(str(bump))
        (folder / "bumpy_fit.py").write_text(
            f"import numpy as np  # {comment}\n"
            "BUMP = np.loadtxt('bump.txt')\n"
            "def v(r):\n"
            "    local = BUMP * np.exp(-30 * ((r - [1.8, 3.6, 1.8]) ** 2).sum(axis=1))\n"
            "    return local + 0.17 * (1 - np.exp(1.4 - r[:, 2])) ** 2 + np.exp(-r[:, 0])\n"
        )
        return potential_of(surface, folder).key

    assert key(0) == key(0)
    assert len({key(0), key(0, "edited"), key(0.004)}) == 3


@needs_gfortran
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_request_to_stop_leaves_a_fortran_surface_running(folder, number):
    before = psutil.Process().children()
    potential = potential_of(FORTRAN | ROWS, folder)
    energies = potential(Q)
    (worker,) = set(psutil.Process().children()) - set(before)
    worker.send_signal(number)
    assert potential(Q) == pytest.approx(energies)


def spoilt(value, size=1.0, **keys):
    def surface(p):
        return np.where(length(p[:, 0] - p[:, 1]) < size, value, of_positions(p))

    return h3(surface=python_surface(surface, **keys), propagation={"time_au": 20})


@pytest.mark.parametrize(("value", "message"), [(np.nan, "gives NaN"), (-0.05, "hole 1.36 eV")])
def test_nans_and_holes_end_a_run_before_its_first_step(value, message):
    with pytest.raises(InputError, match=rf"{message}.*geometry(.|\n)*X  H"):
        nican_tdwp.run(spoilt(value))


def test_a_hole_behind_a_high_wall_is_filled():
    potential = studied(spoilt(-0.05, size=0.4)).reactant.potential
    assert potential({"R": np.array([0.9]), "R3": 1.4, "beta_Y": 0.0}) == potential.cap


@needs_chempotpy
def test_the_bond_of_HBr_has_its_measured_length():
    found = studied(h3(surface="chempotpy:HOBr_3App_PIP", atoms=atoms("O", "H", "Br")))
    assert found.reactant.minimum["R3"] / ANGSTROM == pytest.approx(1.414, abs=0.01)


def test_holes_can_be_filled():
    potential = studied(spoilt(-0.05, holes="cap")).reactant.potential
    assert potential({"R": np.array([0.9]), "R3": 1.4, "beta_Y": 0.0}) == potential.cap


def test_a_distance_listed_twice_is_refused():
    surface = python_surface(np.sum, coordinates="distances", distances=["X-Y", "Y-N", "y-x"])
    with pytest.raises(InputError, match="twice"):
        studied(h3(surface=surface))

"""FMO's speed on one core beside OpenFMO, and on request beside PySCF, by size, and on two ranks.

Times are CPU seconds. Start-up, taken as the time of a water trimer, is subtracted on both sides.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import DEFAULT_CASES, REFERENCE_SGEMM_GFLOPS, run_nican, sgemm_gflops
from nican_fmo import loading

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
ONE_CORE = ("--ranks", "1", "--threads", "1")
LARGE_SPLIT = "fmo/water16-split-15-12.toml"

# A job, its changed keys, the goal, and OpenFMO's seconds on the reference core.
QUICK = {
    "16 waters, STO-3G": ("main/water16-631gs.toml", {"basis": "sto-3g"}, 3, 2.5),
    "16 waters, 6-31G*": ("main/water16-631gs.toml", {}, 3, 13.0),
    "glycine trimer, STO-3G": ("fmo/gly3-mp2.toml", {"method": "rhf"}, 3, 20.2),
}
LONGER = {
    "32 waters, 6-31G*": ("fmo/water32-631gs.toml", {}, 3, 34.5),
    "[15, 12, 3 x 7], 6-31G*": (LARGE_SPLIT, {}, 2, 46.4),
    "[15, 9, 3 x 8], 6-31G*": ("main/water16-split-15-9.toml", {"basis": "6-31g*"}, 2, None),
}
BESIDE_PYSCF = [
    {"basis": "6-31g*", "method": "mp2"},
    {"basis": "6-31g*", "order": 3},
    {"basis": "cc-pvdz", "method": "mp2"},
    {"basis": "6-311++g**"},
    {"basis": "def2-tzvp"},
]


def ours(job, keys):
    sets = [word for key, value in keys.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    return run_nican(job, *ONE_CORE, *sets)


def start_up_s():
    """The solver's part of it. The first run also fills the caches."""
    runs = [
        ours(EXAMPLES / "water3.xyz", {"basis": name}) for name in ("6-31g*", "sto-3g", "sto-3g")
    ]
    return min(run.result["timing"]["cpu_s"] for run in runs[1:])


def beside_openfmo(cases, jobs, openfmo, start_s):
    if openfmo:
        from benchmarks.fmo import openfmo as fmo_openfmo

        _, their_start_s = fmo_openfmo.run(
            openfmo, loading.from_file(cases / "main/water3-sto3g.toml")
        )
        print(f"Start-up: ours {start_s:.2f} s, OpenFMO {their_start_s:.2f} s")
    else:
        scale = REFERENCE_SGEMM_GFLOPS / sgemm_gflops()
        print(f"OpenFMO's times are stated ones, times {scale:.2f} for this core's sgemm rate")
    print(
        f"{'FMO2-RHF':26}{'ours':>8}{'OpenFMO':>9}{'ratio':>7}{'goal':>6}{'all our processes':>19}"
    )
    for name, (job, keys, goal, stated_s) in jobs.items():
        if not (openfmo or stated_s):
            continue
        system = loading.from_file(cases / job, **keys)
        run, gap = ours(cases / job, keys), ""
        seconds = run.result["timing"]["cpu_s"] - start_s
        if openfmo:
            energy, theirs = fmo_openfmo.run(openfmo, system)
            theirs -= their_start_s
            gap = f"  energies differ by {abs(energy - run.result['energies']['fmo2_rhf']):.0e}"
        else:
            theirs = stated_s * scale
        ratio = theirs / seconds
        print(f"{name:26}{seconds:8.2f}{theirs:9.2f}{ratio:6.1f}x{goal:5}x{run.cpu_s:19.2f}{gap}")


def beside_pyscf(folder, start_s):
    from threadpoolctl import threadpool_limits

    from benchmarks.fmo.plain_pyscf import Plain

    path = write_waters(folder, 6)
    print(f"{'6 waters':40}{'ours':>8}{'PySCF':>9}{'ratio':>7}  energies differ by")
    for keys in BESIDE_PYSCF:
        result = ours(path, keys).result
        seconds = result["timing"]["cpu_s"] - start_s
        with threadpool_limits(1):
            start = time.process_time()
            energies = Plain(loading.from_file(path, **keys)).energies()
            theirs = time.process_time() - start
        last = list(energies)[-1]
        gap = abs(energies[last] - result["energies"][last])
        name = f"{last.upper().replace('_', '-')}/{keys['basis']}"
        print(f"{name:40}{seconds:8.2f}{theirs:9.2f}{theirs / seconds:6.1f}x  {gap:.0e}")


def write_waters(folder, count):
    """A ball of waters at the liquid's density: turned at random, on a shaken lattice."""
    from scipy.spatial.transform import Rotation

    random = np.random.default_rng(0)
    grid = np.mgrid[-9:10, -9:10, -9:10].reshape(3, -1).T * 3.1 + [0.4, 0.7, 1.1]
    water = np.array([[0, 0, 0], [0.757, 0.586, 0], [-0.757, 0.586, 0]])
    placed = np.empty((0, 3))
    for centre in grid[np.argsort(np.linalg.norm(grid, axis=1))[:count]]:
        while True:
            atoms = (
                Rotation.random(rng=random).apply(water) + centre + random.uniform(-0.15, 0.15, 3)
            )
            if np.linalg.norm(placed[:, None] - atoms, axis=2).min(initial=9) > 1.8:
                break
        placed = np.vstack([placed, atoms])
    lines = [f"{'OHH'[k % 3]} {x:.6f} {y:.6f} {z:.6f}" for k, (x, y, z) in enumerate(placed)]
    path = folder / f"water{count}.xyz"
    path.write_text("\n".join([str(len(lines)), "waters", *lines, ""]))
    return path


def scaling(folder):
    """Each size runs in a process of its own, for its peak memory."""
    for count in (32, 100, 320):
        script = Path(__file__).with_name("parts.py")
        command = [sys.executable, script, write_waters(folder, count)]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)


def two_ranks(cases):
    """Wall time, so both cores must be idle."""
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", "2", sys.executable, Path(__file__).with_name("group.py")]
    subprocess.run([*command, cases / LARGE_SPLIT], check=True, stdin=subprocess.DEVNULL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--openfmo", type=Path, help="the folder that holds ofmo-master")
    parser.add_argument("--cases", type=Path, default=DEFAULT_CASES)
    parser.add_argument("--full", action="store_true", help="add 32 waters and the large splits")
    parser.add_argument("--pyscf", action="store_true", help="MP2, FMO3 and other bases instead")
    parser.add_argument("--scaling", action="store_true", help="32 to 320 waters instead")
    parser.add_argument("--two-ranks", action="store_true", help="the 27-atom dimer instead")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    if not (args.pyscf or args.scaling or args.cases.is_dir()):
        sys.exit(f"The reference jobs are not in {args.cases}. Give their folder with --cases.")
    if args.two_ranks:
        two_ranks(args.cases)
    with tempfile.TemporaryDirectory() as scratch:
        if args.scaling:
            scaling(Path(scratch))
        if args.pyscf:
            beside_pyscf(Path(scratch), start_up_s())
    if not (args.pyscf or args.scaling or args.two_ranks):
        openfmo = args.openfmo and args.openfmo.resolve()
        beside_openfmo(args.cases, QUICK | LONGER if args.full else QUICK, openfmo, start_up_s())


if __name__ == "__main__":
    main()

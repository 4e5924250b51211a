"""Run OpenFMO on a system, at the same settings, and time its worker.

As published, OpenFMO gives wrong energies for water on one thread: a table of shell pairs is one
entry short, and its electrostatic dimers skip the attraction to the nuclei. The benchmark prints
the difference in energy, which shows whether a build has them corrected.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from nican_fmo.model.elements import SYMBOLS

BASES = {"sto-3g": "gbasis=sto ngauss=3", "6-31g*": "gbasis=n31 ngauss=6 ndfunc=1"}
BUFFER_MIB = 2048
"""For integrals, enough that every task here keeps them all."""


def write_input(system):
    limits = system.approximations
    atoms = zip(system.numbers, system.positions_angstrom, strict=True)
    lines = [
        " $contrl maxit=100 $end",
        f" $basis {BASES[system.basis]} $end",
        " $fmoprp maxit=100 $end",
        f" $fmo nfrag={len(system.fragments)}",
        # OpenFMO takes a zero as a distance, not as "off".
        f" respap={limits.respap or limits.resppc} resppc={limits.resppc} resdim={limits.resdim}",
        " icharg(1)=" + ",\n ".join(str(fragment.charge) for fragment in system.fragments),
        " indat(1)=" + ",\n ".join(str(index + 1) for index in system.fragment_of),
        " $end",
        " $fmoxyz",
        *(f" {k + 1} {SYMBOLS[z]} {x} {y} {w}" for k, (z, (x, y, w)) in enumerate(atoms)),
        " $end",
    ]
    # It wants a table of hybrids even where nothing is cut.
    hybrids = system.hybrids if system.cuts else np.eye(5)
    lines += [" $fmolmo", f" {system.basis} {hybrids.shape[1]} 5"]
    for k, row in enumerate(hybrids):
        lines.append(f" {int(k == 0)} {int(k > 0)} {' '.join(map(str, row))}")
    lines.append(" $end")
    lines += [" $fmobnd", *(f" -{c.detached + 1} {c.attached + 1}" for c in system.cuts), " $end"]
    return "\n".join(lines) + "\n"


def run(folder: Path, system):
    """Its FMO2 energy and its worker's CPU seconds. The master and the data server are left out."""
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", "1", folder / "ofmo-master", "-ng", "1", "-np", "3"]
    command += ["-B", str(BUFFER_MIB), "-bindir", folder, "job.inp"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
    # It opens MPI ports, which MPICH has only over libfabric.
    environment |= {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    with tempfile.TemporaryDirectory() as scratch:
        log, seconds, worker = Path(scratch, "log"), 0.0, None
        Path(scratch, "job.inp").write_text(write_input(system))
        with log.open("w") as output:
            process = psutil.Popen(
                command,
                cwd=scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if worker:
                    seconds = sum(worker.cpu_times()[:2])
                else:
                    children = process.children(recursive=True)
                    worker = next((each for each in children if each.name() == "ofmo-worker"), None)
            time.sleep(0.02)
        text = log.read_text(errors="replace")
    found = re.findall(r"total energy\(FMO\)\s*=\s*(-\d+\.\d+)", text)
    if not found:
        sys.exit(f"OpenFMO gave no energy:\n{text[-2000:]}")
    return float(found[-1]), seconds

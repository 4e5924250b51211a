"""Time the scattering program of Zhou, Lu, Zhang and Zhang (TDWP-5A9D) on one of our grids.

Its step does the same work whatever the values, so it gets a made-up potential and bound state.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

from nican_tdwp.engine.sizes import Shape

_INPUT = """\
# geometry
'N' 0.0 0.0 0.128216
'H' -1.7716751 0.0 -0.5939
'H' 0.88584 -1.5343 -0.5939
'H' 0.88584 1.5343 -0.5939
'H' 1.0 1.0 11.0
# R1, R2, theta
200 {s.spectators[0]} 1.0 5.0
200 {s.spectators[1]} 1.0 5.0
200 {s.angles[theta]} 0.88 3.1
# R3, beta, gamma
200 {s.R3} {s.asymptotic} 1.0 5.0
200 {s.angles[beta]} 0.9 3.1
200 {s.angles[gamma]} -2.2 2.2
# R
{s.R} {s.interaction} 1.5 13.0
# times
{time} 10 {time} 1000 0
# absorbers
1.5 1.2 0.03 1.5 2.0 0.045
# flux surface
3.5
# J, K, level
0 0 1
# range of K
0 0
# L, L_max, k_max
0 {s.L_max} {s.k_max}
# angular grid
{nodes} {azimuths}
# energies, packet
{s.energies} 0.54 0.32
# task
'sca'
# potential files
1
# kcol
35
"""


def authors_step_s(program: Path, shape: Shape, steps: int) -> float:
    """The CPU seconds of its quickest step, on one rank and one thread."""
    with tempfile.TemporaryDirectory() as scratch:
        _write_inputs(Path(scratch), shape, steps)
        process = psutil.Popen(
            [program.resolve()],
            cwd=scratch,
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=_raise_stack_limit,
        )
        marks, line = [], ""
        for line in process.stdout:
            if "start propagating" in line or "loop time" in line:
                marks.append(sum(process.cpu_times()[:2]))
        process.wait()
    if len(marks) < 2:
        sys.exit(f"{program} took no step. Its last line was: {line}")
    return float(np.diff(marks).min())


def _write_inputs(folder: Path, shape: Shape, steps: int) -> None:
    nodes, azimuths = shape.L_max + 1, 2 * shape.k_max + 1
    text = _INPUT.format(s=shape, time=10 * steps, nodes=nodes, azimuths=azimuths)
    (folder / "input").write_text(text)
    np.savetxt(folder / "scatt_energy", np.linspace(0.05, 1.2, shape.energies), "%.4f")
    level = shape.angle_points * shape.asymptotic * shape.spectator_points
    np.full(4 * level, level**-0.5).tofile(folder / "bound_wave")
    (folder / "result").mkdir()
    points = nodes * azimuths * shape.angle_points * shape.spectator_points
    inner = shape.R3 * shape.interaction
    for region, columns in (("INT", inner), ("ASY", shape.radial_points - inner)):
        values = np.random.default_rng(0).random(points * columns, dtype=np.float32)
        (0.1 * values).tofile(folder / "result" / f"VM0000.{region}")


def _raise_stack_limit() -> None:
    highest = resource.getrlimit(resource.RLIMIT_STACK)[1]
    resource.setrlimit(resource.RLIMIT_STACK, (highest, highest))

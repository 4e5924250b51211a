"""Run a test module's function on real MPI ranks."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path


def on_ranks(count, function, folder):
    """Call `function(comm, folder)` on each rank. An error on any of them fails the test."""
    beside = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [shutil.which("mpiexec", path=beside), "-n", str(count), sys.executable]
    command += ["-m", "mpi4py", __file__, function.__code__.co_filename, function.__name__, folder]
    settings = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMP_NUM_THREADS": "1"}
    settings["XDG_CACHE_HOME"] = str(folder)
    done = subprocess.run(
        command,
        env=os.environ | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    from mpi4py import MPI

    path, name, folder = sys.argv[1:]
    runpy.run_path(path)[name](MPI.COMM_WORLD, Path(folder))

"""Run a shell script on a small cluster, such as a real Slurm or two network namespaces."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from places import SUPPORT

TWO_HOSTS = SUPPORT / "two-hosts"
OPEN_MPI = Path(sys.prefix, "openmpi")
USE_OPEN_MPI = (
    f"export MPI4PY_LIBMPI={OPEN_MPI}/lib/libmpi.so.40 "
    "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
)

needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2"
)
needs_slurm = pytest.mark.skipif(not shutil.which("slurmctld"), reason="needs Slurm")
needs_open_mpi = pytest.mark.skipif(
    not OPEN_MPI.is_dir(), reason="needs Open MPI, which .ci/run installs"
)

# Under `bash -e`, a command that starts with `!` never stops the script.
_FUNCTIONS = """
exits() {
    want=$1 got=0
    shift
    "$@" || got=$?
    [ $got = $want ] || { echo "exit $got, not $want: $*"; false; }
}
"""


class Left:
    """The files that a script left."""

    def __init__(self, folder):
        self.folder = folder

    def text(self, name):
        return (self.folder / name).read_text()

    def json(self, name):
        return json.loads(self.text(name))

    def checks(self, name):
        """From `nican doctor --json`: each check's verdict and words."""
        checks = self.json(name)["checks"]
        return {c["check"]: f"{c['verdict']}: {c['found']} {c['fix']}" for c in checks}


def run_script(bench, wrapper, script, **variables):
    """Every command must succeed. `exits N COMMAND` demands that exit code instead."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # A file, since a pipe would stay open for as long as any process that the script left.
    with (bench.folder / "script.log").open("w") as log:
        done = subprocess.run(
            ["timeout", "150", wrapper, "bash", "-exc", _FUNCTIONS + script],
            cwd=bench.folder,
            env={**os.environ, "PATH": path, **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    logs = [path for path in bench.folder.rglob("*") if path.suffix in (".log", ".out")]
    tails = [f"{path}:\n{path.read_text(errors='replace')[-2000:]}" for path in logs]
    assert done.returncode == 0, "\n".join([f"Exit code {done.returncode}.", *tails])
    return Left(bench.folder)


def run_on_slurm(bench, shared, script, **variables):
    """The cluster is stopped only once every job has left the queue.

    The node daemon of Slurm 24.11 can hang if it is stopped while it hears that a job has ended.
    """
    script += '\nwhile [ -n "$(squeue -h)" ]; do sleep 0.1; done'
    return run_script(bench, shared / "cluster/with-slurm", script, **variables)


def patch_python(bench, monkeypatch, code):
    """Run `code` at the start of every Python process, to stand in for a file system."""
    (bench.folder / "sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", f"{bench.folder}{os.pathsep}{os.environ['PYTHONPATH']}")

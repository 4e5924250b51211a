"""Two hosts in network namespaces, behind a remote shell that forwards no environment."""

import pytest

from harness import squares, until
from places import ROOT
from sites import (
    OPEN_MPI,
    TWO_HOSTS,
    USE_OPEN_MPI,
    needs_open_mpi,
    needs_root,
    patch_python,
    run_script,
)

pytestmark = needs_root

HERE, THERE = "10.77.0.1", "10.77.0.2"
RUN = "nican run toy.toml --json"


@pytest.mark.parametrize(
    ("library", "choose"),
    [("MPICH", ""), pytest.param("Open MPI", USE_OPEN_MPI, marks=needs_open_mpi)],
    ids=["MPICH", "Open MPI"],
)
def test_ranks_land_on_both_hosts_with_the_users_variables(bench, library, choose):
    bench.toml("toy.toml", toy={"tasks": 20, "seconds": 0.05, "variable": "OWN"})
    (bench.folder / "hosts").write_text(f"{HERE} slots=1\n{THERE} slots=2\n")
    script = f"""
        {choose}
        OWN='a b;c' {RUN} --hostfile hosts > result
        nican doctor --hostfile hosts --json > doctor
    """
    left = run_script(bench, TWO_HOSTS, script)
    assert left.json("result")["value"] == squares(20)
    assert sorted(left.json("result")["ranks"]) == [[HERE, 1, "a b;c"]] + [[THERE, 2, "a b;c"]] * 2
    checks = left.checks("doctor")
    assert checks["MPI"].startswith(f"ok: 3 ranks made one world with {library}")
    assert checks["folders"].startswith("ok") and checks["locks"].startswith("ok")
    until(lambda: not bench.processes())


@needs_open_mpi
def test_a_launcher_that_ignores_the_hosts_is_caught_by_a_run_and_by_the_doctor(bench):
    bench.toml("toy.toml", toy={"tasks": 4})
    (bench.folder / "hosts").write_text(f"{HERE}:1\n{THERE}:1\n")
    launcher = bench.folder / "mpiexec"
    only_here = f"${{@/#10.77.0.?:?,*/{HERE}:3}}"
    launcher.write_text(f'#!/bin/bash\nexec {OPEN_MPI}/bin/mpiexec "{only_here}"\n')
    launcher.chmod(0o755)
    script = f"""
        {USE_OPEN_MPI} NICAN_MPIEXEC={launcher}
        exits 2 {RUN} --hostfile hosts --out out > result
        exits 1 nican doctor --hostfile hosts --json > doctor
    """
    left = run_script(bench, TWO_HOSTS, script)
    misplaced = f"was placed on {THERE}, but runs on {HERE}"
    assert misplaced in left.json("result")["error"] and not bench.log("started")
    assert misplaced in left.checks("doctor")["MPI"]


def test_the_cause_of_a_failed_start_is_named(bench):
    bench.toml("toy.toml", toy={"tasks": 4})
    (bench.folder / "typo").write_text(f"{HERE}\nnode02\n")
    script = f"""
        exits 1 nican doctor --hostfile typo --json > unknown-host
        export MPI4PY_LIBMPI=/absent/libmpi.so NICAN_MPIEXEC=mpiexec
        exits 2 {RUN} --hostfile $HOSTFILE > no-library
    """
    left = run_script(bench, TWO_HOSTS, script)
    assert "Could not resolve hostname node02" in left.checks("unknown-host")["manager"]
    assert "MPI4PY_LIBMPI must name" in left.json("no-library")["error"]


def test_a_host_that_cannot_reach_the_manager_is_named(bench):
    script = """
        ip link set wire down
        exits 1 nican doctor --hostfile $HOSTFILE --json > doctor
    """
    found = run_script(bench, TWO_HOSTS, script).checks("doctor")["manager"]
    assert f"A firewall may keep {THERE} from that port" in found


def test_a_folder_that_the_hosts_do_not_share_is_named(bench):
    bench.toml("toy.toml", toy={"tasks": 4})
    shell = bench.folder / "hiding"
    hide = 'mount -t tmpfs none "$HIDDEN"; exec "$SHARING" "$@"'
    shell.write_text(f"#!/bin/sh\nexec unshare --mount sh -c '{hide}' sh \"$@\"\n")
    shell.chmod(0o755)
    script = f"""
        export SHARING=$NICAN_REMOTE_SHELL NICAN_REMOTE_SHELL={shell}
        HIDDEN=$PWD/out exits 2 {RUN} --hostfile $HOSTFILE --out out > run-folder
        export NICAN_HOME=$PWD/local
        HIDDEN=$NICAN_HOME exits 1 nican doctor --hostfile $HOSTFILE --json > state
    """
    (bench.folder / "out").mkdir()
    left = run_script(bench, TWO_HOSTS, script)
    assert f"{THERE} does not see the run's folder" in left.json("run-folder")["error"]
    assert f"{THERE} does not see the state folder" in left.checks("state")["manager"]


def test_pbs_hosts_offer_what_was_granted(bench):
    bench.toml("toy.toml", toy={"tasks": 4})
    script = f"""
        export PBS_O_WORKDIR=. PBS_JOBID=7.server PBS_NODEFILE=$HOSTFILE NCPUS=1 JOB=toy.toml
        bash {ROOT}/deploy/nican.pbs
        cp nican-runs/*/result.json result
    """
    result = run_script(bench, TWO_HOSTS, script).json("result")
    assert sorted(rank[0] for rank in result["ranks"]) == [HERE, THERE]


def test_an_outcome_that_nfs_still_denies_is_no_crash(bench, monkeypatch):
    # As NFS does, each process believes for a while that a file it once missed is still missing.
    code = """
import pathlib, time
read_bytes, missed_at = pathlib.Path.read_bytes, {}
def cached(path):
    if time.monotonic() - missed_at.get(path, -1e9) < 6:
        raise FileNotFoundError(2, "No such file", str(path))
    if path.name == ".outcome.json" and not path.exists():
        missed_at[path] = time.monotonic()
    return read_bytes(path)
pathlib.Path.read_bytes = cached
"""
    patch_python(bench, monkeypatch, code)
    bench.toml("toy.toml", toy={"tasks": 2})
    (bench.folder / "hosts").write_text(f"{THERE}:1\n")
    result = run_script(bench, TWO_HOSTS, f"{RUN} --hostfile hosts > result").json("result")
    assert result["placement"]["restarts"] == 0
    assert [rank[0] for rank in result["ranks"]] == [THERE]


def test_the_users_own_ranks_on_two_hosts_find_one_manager(bench):
    bench.toml("toy.toml", toy={"tasks": 4})
    launcher = "mpiexec -launcher rsh -launcher-exec $NICAN_REMOTE_SHELL"
    left = run_script(bench, TWO_HOSTS, f"{launcher} -host {THERE},{HERE} {RUN} > result")
    assert [slot["node"] for slot in left.json("result")["placement"]["slots"]] == [THERE, HERE]

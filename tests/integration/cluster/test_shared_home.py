"""Machines that share a state folder, on file systems that lock well, badly or not at all."""

import os
import sys
from pathlib import Path

import pytest

from harness import LONG, squares, until
from sites import TWO_HOSTS, needs_root, patch_python, run_script

HERE, THERE = "10.77.0.1", "10.77.0.2"
RUN = "nican run toy.toml --json"
THERE_FUNCTION = f"""
there() {{
    $NICAN_REMOTE_SHELL {THERE} "cd $PWD && NICAN_HOME=$NICAN_HOME PYTHONPATH=$PYTHONPATH" \\
        PATH={Path(sys.executable).parent}:/usr/bin "$@"
}}
"""
NO_FLOCK = """
import fcntl
def refuse(*_):
    raise OSError(524, "Unknown error 524")
fcntl.flock = refuse
"""
LOCAL_FLOCK = """
import fcntl, os, socket
flock = fcntl.flock
def local(descriptor, kind):
    suffix = "." + socket.gethostname()
    twin = os.readlink(f"/proc/self/fd/{descriptor}").removesuffix(suffix) + suffix
    os.dup2(opened := os.open(twin, os.O_RDWR | os.O_CREAT), descriptor, inheritable=False)
    os.close(opened)
    flock(descriptor, kind)
fcntl.flock = local
"""


@needs_root
@pytest.mark.parametrize(
    ("file_system", "verdict"),
    [(NO_FLOCK, "note: The state folder has no flock"), (LOCAL_FLOCK, f"not hold on {THERE}")],
    ids=["no flock", "local flock"],
)
def test_two_login_nodes_each_run_jobs_but_never_the_same(bench, monkeypatch, file_system, verdict):
    patch_python(bench, monkeypatch, file_system)
    bench.toml("long.toml", toy={**LONG, "max_cores": 1})
    bench.toml("toy.toml", toy={"tasks": 3, "max_cores": 1})
    script = f"""{THERE_FUNCTION}
        nican run long.toml --out out --json > long & first=$!
        until [ -s out/started ]; do sleep 0.1; done
        there {RUN} --out second > result
        exits 2 there nican run long.toml --out out 2> same
        exits 2 nican manager start 2> twice
        touch out/hurry
        wait $first
        nican doctor --hostfile $HOSTFILE --json > doctor
    """
    left = run_script(bench, TWO_HOSTS, script)
    assert [rank[0] for rank in left.json("result")["ranks"]] == [THERE]
    assert left.json("long")["value"] == squares(LONG["tasks"])
    assert "Another run is using" in left.text("same")
    assert "already running" in left.text("twice")
    assert verdict in left.checks("doctor")["locks"]


@needs_root
def test_a_standing_manager_serves_other_machines_and_drafts_no_login_node(bench):
    bench.toml("long.toml", toy=LONG)
    bench.toml("toy.toml", toy={"tasks": 4})
    script = f"""{THERE_FUNCTION}
        there nican monitor --cores 1 2> monitor.log &
        nican manager start --detach
        exits 1 there nican status 2> loopback
        nican manager stop
        pid=$(nican manager start --detach --listen 0.0.0.0 | tr -dc 0-9)
        exits 2 there nican manager start --listen 0.0.0.0 2> twice
        hostname > here
        nican run long.toml --hostfile here --ranks 1 --out out & chosen=$!
        until [ -s out/started ]; do sleep 0.1; done
        {RUN} --out first > result
        touch out/hurry
        wait $chosen
        kill -9 $pid
        {RUN} --out second > restarted
        there nican status --json > status
        there nican manager stop
    """
    left = run_script(bench, TWO_HOSTS, script)
    assert "--listen 0.0.0.0" in left.text("loopback")
    assert f"already running on {HERE}" in left.text("twice")
    for name in ("result", "restarted"):
        assert [rank[0] for rank in left.json(name)["ranks"]] == [THERE]
    assert [node["name"] for node in left.json("status")["nodes"]] == [THERE]


@needs_root
def test_commands_that_share_a_private_manager_keep_their_own_hosts(bench):
    bench.toml("long.toml", toy=LONG)
    bench.toml("toy.toml", toy={"tasks": 4})
    script = f"""
        echo {THERE} > hosts
        nican run long.toml --ranks 1 --out local --json > first & first=$!
        until [ -s local/started ]; do sleep 0.1; done
        nican run long.toml --hostfile hosts --ranks 1 --out out --json > second & second=$!
        until [ -s out/started ]; do sleep 0.1; done
        touch local/hurry
        wait $first
        {RUN} > third
        touch out/hurry
        wait $second
    """
    left = run_script(bench, TWO_HOSTS, script)
    hosts = [
        {rank[0] for rank in left.json(name)["ranks"]} for name in ("first", "second", "third")
    ]
    assert hosts == [{HERE}, {THERE}, {HERE}]


@needs_root
def test_a_full_state_folder_is_named(bench):
    bench.toml("toy.toml", toy={"tasks": 1})
    script = f"""
        mkdir home
        unshare --mount bash -ec '
            mount -t tmpfs -o size=4k,mode=700 none home
            head -c 4096 /dev/zero > home/filler
            {RUN} > result || true'
    """
    error = run_script(bench, TWO_HOSTS, script).json("result")["error"]
    assert f"state folder {bench.folder}/home: No space left" in error


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_command_does_not_inherit_the_affinity_mask_of_another(bench):
    pinned = bench.toy(prefix=("taskset", "-c", min(os.sched_getaffinity(0))), **LONG)
    until(lambda: bench.log("started"))
    assert bench.result(bench.toy(name="free", tasks=2))["value"] == 1
    assert [node.cores for node in bench.status().nodes] == [len(os.sched_getaffinity(0))]
    bench.hurry()
    assert bench.result(pinned)["placement"]["cores"] == 1

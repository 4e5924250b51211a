"""Two real versions of Slurm, each with the nodes n1 and n2."""

from pathlib import Path

import pytest

from harness import LONG, MANY, squares
from nican.base.units import MIB
from places import ROOT
from sites import USE_OPEN_MPI, needs_open_mpi, needs_root, needs_slurm, run_on_slurm

pytestmark = [needs_root, needs_slurm]

RUN = "nican run toy.toml --json --out"


@pytest.fixture(params=["", "trixie"], ids=["installed", "24.11"])
def slurm(request, bench, shared):
    def run(script, **settings):
        return run_on_slurm(bench, shared, script, SLURM_SUITE=request.param, **settings)

    return run


def test_ranks_land_where_they_were_placed_and_share_memory_there(bench, slurm):
    bench.toml("toy.toml", toy={"tasks": 20, "seconds": 0.1})
    left = slurm(f"""
        salloc -Q -N 2 -n 3 --mem=1000 {RUN} out > uneven
        salloc -Q -N 2 -n 2 nican doctor --json > doctor
        salloc -Q -w n1 -n 1 : -w n2 -n 2 {RUN} 'in parts' > heterogeneous
    """)
    uneven = left.json("uneven")
    assert uneven["value"] == squares(20)
    placed = [slot["node"] for slot in uneven["placement"]["slots"]]
    assert [rank[0] for rank in uneven["ranks"]] == placed
    assert sorted(rank[:2] for rank in uneven["ranks"]) == [["n1", 2], ["n1", 2], ["n2", 1]]
    ranks = left.json("heterogeneous")["ranks"]
    assert sorted(rank[:2] for rank in ranks) == [["n1", 1], ["n2", 2], ["n2", 2]]
    checks = left.checks("doctor")
    assert checks["MPI"].startswith("ok: 3 ranks made one world") and "n1, n2" in checks["MPI"]
    assert checks["locks"].startswith("ok")
    assert not bench.processes()


@pytest.mark.parametrize("slurm", ["trixie"], indirect=True)
def test_ranks_that_the_user_starts_and_launchers_that_do_not_match(bench, slurm):
    bench.toml("toy.toml", toy={"tasks": 4})
    left = slurm(f"""
        srun --mpi=pmi2 -N 2 -n 2 {RUN} joined > srun
        exits 2 srun -N 2 -n 2 {RUN} split 2> mismatch
        export SLURM_MPI_TYPE=absent
        exits 2 salloc -Q -n 2 {RUN} absent 2> refused
        exits 2 env SLURM_JOB_ID=1 {RUN} over 2> over
    """)
    assert left.json("srun")["placement"]["cores"] == 2
    assert "--mpi=pmi2" in left.text("mismatch")
    assert "did not start" in left.text("refused") and "SLURM_MPI_TYPE" in left.text("refused")
    assert "that job is completed" in left.text("over")


@pytest.mark.parametrize("slurm", ["trixie"], indirect=True)
def test_a_job_that_loses_a_rank_restarts_without_waiting_for_slurms_grace(bench, slurm):
    bench.toml("toy.toml", toy=LONG)
    script = f"""
        salloc -Q -N 2 -n 2 {RUN} out > result & job=$!
        until [ -s out/finished ]; do sleep 0.1; done
        kill -9 $(head -n 1 out/started | cut -d ' ' -f 2)
        touch out/hurry
        wait $job
    """
    result = slurm(script, SLURM_EXTRA="KillWait=200").json("result")
    assert (result["value"], result["placement"]["restarts"]) == (squares(MANY), 1)
    assert "fell silent" not in str(result["placement"]["adaptations"])


@needs_open_mpi
@pytest.mark.skipif(not any(Path("/usr/lib").glob("*/libpmix.so")), reason="needs PMIx for Slurm")
@pytest.mark.parametrize("slurm", [""], indirect=True)
def test_open_mpi_is_started_through_pmix(bench, slurm):
    bench.toml("toy.toml", toy={"tasks": 4})
    # The two nodes need their own scratch folders, and have only loopback between them.
    script = f"""
        mkdir n1 n2
        {USE_OPEN_MPI} OMPI_MCA_btl_tcp_if_include=lo
        salloc -Q -N 2 -n 3 {RUN} out > result
    """
    left = slurm(script, SLURM_EXTRA=f"TmpFS={bench.folder}/%n")
    assert sorted(rank[0] for rank in left.json("result")["ranks"]) == ["n1", "n1", "n2"]


def test_a_command_typed_in_an_interactive_shell_starts_its_own_ranks(bench, slurm):
    bench.toml("toy.toml", toy={"tasks": 4})
    (bench.folder / "own.py").write_text(
        "from nican_clients import connect\nwith connect() as s:\n    print(s.comm.size)\n"
    )
    (bench.folder / "typed").write_text(f"{RUN} out > result; python own.py > own; exit\n")
    left = slurm(
        "script -qec 'srun -N 2 -n 2 --pty bash --norc' /dev/null < typed",
        SLURM_EXTRA="MpiDefault=pmi2",
    )
    assert sorted(rank[0] for rank in left.json("result")["ranks"]) == ["n1", "n2"]
    assert left.text("own") == "1\n"


def test_monitors_offer_the_grant_and_steps_get_every_card(bench, slurm):
    bench.toml("toy.toml", toy={"tasks": 1, "variable": "CUDA_VISIBLE_DEVICES"})
    (bench.folder / "offer").write_text(
        "nican manager start --detach --listen 0.0.0.0\n"
        f"{RUN} $1.run --ranks $2 > $1.result && nican status --json > $1\n"
        "nican manager stop\n"
    )
    left = slurm(
        """
        salloc -Q -n 1 --hint=nomultithread bash offer one-thread 1
        salloc -Q -n 2 --gpus-per-task=1 --mem-per-gpu=300 -w n1 bash offer per-task 1
        sbatch --gpus=2 --ntasks-per-gpu=1 --mem=0 -w n2 -o batch.out --wrap 'bash offer all 2'
        """,
        SLURM_NODE="CPUs=2 ThreadsPerCore=2 Gres=gpu:2",
        SLURM_EXTRA="GresTypes=gpu",
    )
    for name, cores, memory_mib in [
        ("one-thread", 1, 1000),
        ("per-task", 2, 600),
        ("all", 2, 4000),
    ]:
        [node] = left.json(name)["nodes"]
        assert node["cores"] == cores
        assert (memory_mib - 300) * MIB < node["free_memory_bytes"] <= memory_mib * MIB
    assert [rank[2] for rank in left.json("per-task.result")["ranks"]] == ["0,1"]
    assert [rank[2] for rank in left.json("all.result")["ranks"]] == ["0,1", "0,1"]


def test_an_arrays_task_stops_before_its_limit_and_requeues_itself_alone(bench, slurm):
    bench.toml("1.toml", toy={"tasks": 1})
    bench.toml("2.toml", toy={"tasks": MANY, "seconds": 1})
    # Slurm's shortest limit is a minute. This squeue asks the real one, and takes 40 s off.
    (bench.folder / "bin").mkdir()
    squeue = bench.folder / "bin/squeue"
    squeue.write_text(
        '#!/bin/sh\n/usr/bin/squeue "$@" | awk -F: \'{print "0:" $1 * 60 + $2 - 40}\'\n'
    )
    squeue.chmod(0o755)
    script = (ROOT / "deploy/nican.slurm").read_text()
    arguments = "$SLURM_ARRAY_TASK_ID.toml --out out$SLURM_ARRAY_TASK_ID"
    (bench.folder / "array.slurm").write_text(script.replace('"$@"', arguments))
    left = slurm("""
        job=$(PATH=$PWD/bin:$PATH SQUEUE_PARTITION=other sbatch --parsable -a 1-2 -N 1 -t 1 \\
            -o batch-%a.out array.slurm)
        until [ "$(squeue -h -j ${job}_2 -o %r)" = BeginTime ]; do sleep 0.5; done
        squeue -h -o %i > queued
        touch out2/hurry
        sleep 1.5  # A node refuses a job that starts again in the second of its requeue.
        scontrol update JobId=${job}_2 StartTime=now
    """)
    assert left.text("queued") == "1_2\n"
    assert "Stopped before the time limit" in left.text("batch-2.out")
    assert left.json("out1/result.json")["value"] == 0
    assert left.json("out2/result.json")["value"] == squares(MANY)
    assert len(left.text("out2/finished").split()) == MANY

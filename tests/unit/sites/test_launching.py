"""Reading Slurm's answers and launchers' complaints, and checking where ranks landed."""

import os

import pytest

from nican.base.units import MIB
from nican.errors import InputError
from nican.launch import causes, landing, slurm
from nican.launch.landing import Place
from nican.launch.site import Site
from nican.launch.started import started_ranks
from nican.protocol.work import Slot

RECORD = """JobId=12 JobName=a b
   NumNodes=3 NumCPUs=20 NumTasks=5 CPUs/Task=1 ReqB:S:C:T=0:0:*:1
     Nodes=g[1-2] CPU_IDs=0-3,8-11 Mem=600 GRES=gpu:a100:2(IDX:0,3),nvme:1(CNT:1)
     Nodes=g7 CPU_IDs=4,6-8 Mem=0 GRES=gpu(CNT:1)
   Comment=Nodes=x CPU_IDs=0 Mem=1 GRES=
"""


def test_uneven_nodes_in_slurms_record():
    [(pair, large), (single, small)] = slurm.parse_grants(RECORD)
    assert (pair, large.cpus, large.memory_bytes) == ("g[1-2]", 8, 600 * MIB)
    assert (single, small.cpus, small.memory_bytes) == ("g7", 4, None)
    assert large.threads_per_core == 1


@pytest.mark.parametrize(
    ("request_line", "cards", "kind"),
    [
        ("", [2, 1], ""),
        ("TresPerTask=gres:gpu:1", [2, 1], ""),
        ("TresPerTask=cpu=4,gres/gpu=1", [2, 1], ""),
        ("TresPerTask=gres/gpu:a100=1", [2, 1], "a100"),
        ("TresPerTask=gres:gpu:1g.5gb:1", [2, 1], "1g.5gb"),
        ("TresPerNode=gres/gpu:2", [0, 0], ""),
        ("TresPerJob=gres:gpu:5", [0, 0], ""),
    ],
)
def test_a_step_asks_for_the_cards_that_it_would_not_inherit(request_line, cards, kind):
    grants = [grant for _, grant in slurm.parse_grants(f"{RECORD}   {request_line}\n")]
    assert [grant.gpus_to_request for grant in grants] == cards
    assert grants[0].gpu_type == kind


@pytest.mark.parametrize(
    ("printed", "seconds"),
    [("2-03:04:05", 183845), ("0:16", 16), ("UNLIMITED", None), ("1:00:00 10:00", 600)],
)
def test_the_time_left(tmp_path, monkeypatch, printed, seconds):
    squeue = tmp_path / "squeue"
    squeue.write_text(f'#!/bin/sh\n[ "$3$SQUEUE_STATES" = --jobs=5_2 ] && echo {printed}\n')
    squeue.chmod(0o755)
    variables = {"SLURM_JOB_ID": "5", "SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}
    for name, value in {**variables, "SQUEUE_STATES": "PD", "PATH": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    assert slurm.seconds_left() == seconds


def test_the_cause_is_found_under_the_launchers_noise():
    noise = "srun: error: n2: task 1: Killed\n[mpiexec@a] HYD_pmci_wait (x.c:1): error\n-----\n"
    assert causes.cause(f"the node lost its disk\n{noise}") == "the node lost its disk"
    assert causes.known_cause(f"PermissionError: Permission denied: 'a'\n{noise}") is None
    refused = causes.cause(f"srun: fatal: --distribution=arbitrary is incompatible\n{noise}")
    assert "is incompatible" in refused and "MPI was never started" in refused


@pytest.mark.parametrize(
    ("banner", "places"),
    [("mpiexec (OpenRTE) 4.1.6", "--mca rmaps seq"), ("mpirun (Open MPI) 5.0.11", "-host b:2,a:1")],
)
def test_each_open_mpi_is_told_the_order_of_the_ranks(tmp_path, monkeypatch, banner, places):
    launcher = tmp_path / "mpiexec"
    launcher.write_text(f"#!/bin/sh\necho '{banner}'\n")
    launcher.chmod(0o755)
    monkeypatch.setenv("NICAN_MPIEXEC", str(launcher))
    monkeypatch.setenv("TOKEN", "secret")
    slots = [Slot(node=host, host=host) for host in "bba"]
    command = " ".join(Site(["a", "b"]).rank_command(slots, ["rank"], tmp_path))
    assert places in command and "-x TOKEN" in command and "secret" not in command


def test_ranks_must_land_on_their_machines(monkeypatch):
    for name, value in landing.expecting([("a",), ("a",), ("b", "b-ib"), ()]).items():
        monkeypatch.setenv(name, value)
    a = Place("a", "a.cluster")
    landing.check([a, a, Place("b", "b"), a])
    with pytest.raises(InputError, match=r"Rank 2 was placed on b, but runs on a.*started 4 on a"):
        landing.check([a] * 4)
    with pytest.raises(InputError, match="4 ranks were started, but each sees a world of 1"):
        landing.check([a])


def test_a_child_of_a_rank_is_no_rank_but_keeps_the_users_settings(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PMI_FD": "987", "PMI_SIZE": "8", "PMIX_MCA_gds": "hash"})
    assert Site().environment() == {"PMIX_MCA_gds": "hash"}
    assert started_ranks() is None
    os.environ.update(OMPI_MCA_orte_keep_fqdn_hostnames="1")
    assert Site().environment() == os.environ

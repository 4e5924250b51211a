"""What a monitor reports, on files laid out as the kernel lays them out."""

import pytest

from nican.base.units import MIB
from nican_monitors.probes.cgroups import Cgroups
from nican_monitors.probes.cores import usable_cores
from nican_monitors.probes.granted import Cap, cap_in_variables
from nican_monitors.probes.memory import usable_memory

NONE = Cgroups((), ())


def cgroups(tmp_path, own, mounts, files):
    mountinfo = "".join(
        f"3{i} 2 0:3{i} {root} {tmp_path}/{point} rw shared:{i} - {kind}\n"
        for i, (root, point, kind) in enumerate(mounts)
    )
    for name, text in {"cgroup": own, "mountinfo": mountinfo, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    return Cgroups.find(tmp_path)


def test_v2_with_the_limits_on_a_parent(tmp_path):
    found = cgroups(
        tmp_path,
        "0::/job/step",
        [("/", r"c\040g", "cgroup2 cgroup2 rw")],
        {
            "c g/job/cpu.max": "50000 100000",
            "c g/job/memory.max": 300 * MIB,
            "c g/job/memory.high": "max",
            "c g/job/memory.current": 250 * MIB,
            "c g/job/memory.stat": f"shmem 9\ninactive_file {70 * MIB}\nactive_file {30 * MIB}",
            "c g/job/step/cpu.max": "max 100000",
            "c g/job/step/memory.max": "max",
        },
    )
    assert found.cores() == 0.5 and usable_cores(found) == 1
    assert usable_memory(found, 0) == (300 * MIB, 150 * MIB)


@pytest.mark.parametrize("root", ["/", "/docker"])
def test_v1_takes_the_least_of_every_level(tmp_path, root):
    inside = "" if root == "/" else root
    found = cgroups(
        tmp_path,
        f"4:memory:{inside}/a/b\n2:cpu,cpuacct:{inside}/a/b\n3:cpuset:/\n0::/",
        [
            ("/", "set", "cgroup cgroup rw,cpuset"),
            (root, "mem", "cgroup cgroup rw,memory"),
            (root, "cpu", "cgroup cgroup rw,cpu,cpuacct"),
        ],
        {
            "cpu/a/cpu.cfs_quota_us": 150000,
            "cpu/a/cpu.cfs_period_us": 100000,
            "cpu/a/b/cpu.cfs_quota_us": -1,
            "cpu/a/b/cpu.cfs_period_us": 100000,
            "mem/memory.limit_in_bytes": 9223372036854771712,
            "mem/a/memory.limit_in_bytes": 500 * MIB,
            "mem/a/memory.usage_in_bytes": 490 * MIB,
            "mem/a/memory.stat": f"inactive_file 0\ntotal_inactive_file {40 * MIB}",
            "mem/a/b/memory.limit_in_bytes": 200 * MIB,
            "mem/a/b/memory.usage_in_bytes": 10 * MIB,
        },
    )
    assert found.cores() == 1.5
    assert usable_memory(found, 0) == (200 * MIB, 50 * MIB)


def test_no_cgroups_is_no_limit(tmp_path):
    assert Cgroups.find(tmp_path) == NONE and NONE.cores() is None


@pytest.mark.parametrize(
    "grant",
    [{"SLURM_MEM_PER_NODE": "500"}, {"SLURM_MEM_PER_CPU": "125", "SLURM_CPUS_ON_NODE": "4"}],
)
def test_slurms_memory_grant_less_what_our_ranks_hold(grant):
    cap = cap_in_variables(grant)
    assert usable_memory(NONE, 200 * MIB, cap.memory_bytes) == (500 * MIB, 300 * MIB)


def test_the_least_of_two_caps():
    whole_memory = cap_in_variables({"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_NODE": "0"})
    assert whole_memory == Cap(4, None)
    assert whole_memory.within(Cap(8, 100)) == Cap(4, 100)

"""Host files as MPICH, Open MPI, PBS and people write them."""

import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nican.errors import InputError
from nican.launch.hosts import Share, read_hostfile, read_pbs_job


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("hosts") / "hosts"

    def write(text):
        path.write_bytes(text.encode())
        return path

    return write


FORMS = ["{}:{}", "{} slots={}", "{}\t{}", "  {} SLOTS = {} max_slots=999 # spare", "{} cpu={}"]


@given(
    st.dictionaries(st.from_regex(r"n[a-z0-9.-]{0,9}[0-9]", fullmatch=True), st.integers(1, 512)),
    st.sampled_from(FORMS),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["", "\ufeff", "# nodes\n"]),
)
def test_every_way_of_writing_counts_reads_the_same(write, cores, form, ending, start):
    text = start + "first\n" + ending.join(form.format(*entry) for entry in cores.items())
    shares = {host: Share(count) for host, count in cores.items()}
    assert read_hostfile(write(text)) == {"first": Share(), **shares}


def test_one_host_under_several_spellings_is_one_host(write):
    here = socket.gethostname()
    text = f"a:2\nA:3\nlocalhost\n127.0.0.1\n{here.upper()}\nidle slots=0\n"
    assert read_hostfile(write(text)) == {"a": Share(5), here: Share()}


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("localhost node02 node03", "one host on each line"),
        ("node1,node2", "one host on each line"),
        ("node1;node2", "one host on each line"),
        ("node1:4 node2:4", "one host on each line"),
        ("10.0.0.1 node1", "one host on each line"),
        ("node1:four", "one host on each line"),
        ("node1:-1", "one host on each line"),
        ("node1 slots=", "one host on each line"),
        ("fe80::1", "one host on each line"),
        ("8", "one host on each line"),
        ("-oProxyCommand=x", "one host on each line"),
        ("$(reboot)", "one host on each line"),
        ("node[01-04]", "Write the range out"),
        ("me@node1", "ssh/config"),
    ],
)
def test_a_line_that_is_not_one_host_is_refused_by_number(write, line, advice):
    with pytest.raises(InputError, match=f"line 2: .*{advice}"):
        read_hostfile(write(f"node0\n{line}\n"))


def test_a_file_with_no_host_is_refused(write):
    with pytest.raises(InputError, match="lists no host"):
        read_hostfile(write("# none\n\n"))


@pytest.mark.parametrize(
    ("text", "variables", "cores"),
    [
        ("a\nb\n", {"NCPUS": "16"}, [16, 16]),
        ("a\na\na\nb\nb\n", {"NCPUS": "1"}, [3, 2]),
        ("a\nb\n", {"PBS_NUM_PPN": "1"}, [1, 1]),
        ("a\nb\n", {}, [None, None]),
    ],
    ids=["ncpus", "mpiprocs", "torque", "unstated"],
)
def test_the_cores_that_pbs_granted(write, monkeypatch, text, variables, cores):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert [share.cores for share in read_pbs_job(write(text)).values()] == cores


def test_the_memory_that_pbs_granted_goes_with_the_cores(write, monkeypatch, tmp_path):
    qstat = tmp_path / "qstat"
    qstat.write_text("#!/bin/sh\necho '    Resource_List.mem = 6gb'\n")
    qstat.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PBS_JOBID", "7.server")
    assert read_pbs_job(write("a\na\nb\n")) == {"a": Share(2, 4096), "b": Share(1, 2048)}

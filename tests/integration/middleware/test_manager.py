"""The daemon and its monitors, as real processes on loopback."""

import json
import os
import signal
import socket
import stat
import urllib.request
from contextlib import suppress

import psutil
import pytest
import zmq

from harness import until
from nican.base.units import MIB
from nican.protocol import codec
from nican.protocol.replies import Jobs, Refusal
from nican.protocol.requests import AskStatus, JobSpec, Stop, Submit
from nican.transport import channel, connection_file
from nican.transport.channel import Channel


@pytest.fixture
def dial(bench):
    sockets = []

    def connect(**changes):
        connection = connection_file.read(bench.home.connection).model_copy(update=changes)
        sockets.append(channel.dial(connection, connection.addresses[0]))
        return sockets[-1]

    yield connect
    for each in sockets:
        each.close()


def test_start_status_and_stop(bench, nican):
    absent = nican("status")
    assert absent.returncode == 1 and "nican manager start" in absent.stderr
    assert nican("manager", "start", "--detach").returncode == 0
    second = nican("manager", "start")
    assert second.returncode == 2 and "already running" in second.stderr
    bench.monitor("[bold]n\x1b[2J")
    [node] = json.loads(nican("status", "--json").stdout)["nodes"]
    assert node["alive"] and node["cores"] >= 1 and node["free_memory_bytes"] > 0
    shown = nican("status").stdout
    assert "[bold]n?[2J" in shown and max(map(len, shown.splitlines())) <= 80
    assert nican("manager", "stop").returncode == 0
    assert not bench.home.connection.exists() and not bench.home.has_manager()


def test_status_loads_no_numpy(bench, nican):
    bench.manager()
    imports = nican("status", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "zmq" in imports and "numpy" not in imports


def test_by_default_it_listens_on_loopback_and_keeps_its_keys_private(bench):
    manager = bench.manager()
    monitor = bench.monitor("n")
    listening = [c for c in psutil.Process(manager.pid).net_connections() if c.status == "LISTEN"]
    assert [c.laddr.ip for c in listening] == ["127.0.0.1"]
    for path in (bench.home.root, bench.home.connection, bench.home.journal):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    connection = connection_file.read(bench.home.connection)
    public = repr(connection) + str([process.cmdline() for process in bench.processes()])
    for process in (monitor, manager):
        process.terminate()
        public += "".join(process.communicate())
    assert connection.client_secret not in public and connection.server_key not in public


def test_a_client_without_the_key_gets_nothing(bench, dial):
    bench.manager()
    key, secret = (part.decode() for part in zmq.curve_keypair())
    with zmq.Context.instance().socket(zmq.DEALER) as plain:
        plain.linger = 0
        plain.connect(connection_file.read(bench.home.connection).addresses[0])
        for stranger in (plain, dial(client_key=key, client_secret=secret)):
            stranger.poll(300, zmq.POLLOUT)
            with suppress(zmq.Again):  # It may already have been turned away.
                stranger.send(codec.encode(1, Stop()), zmq.NOBLOCK)
            assert not stranger.poll(300)
    assert bench.status().policy == "adaptive"


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ([b"\x80\x04pickle"], "must start with"),
        ([b"nican/2 7 {}"], "versions 2 and 1"),
        ([b'nican/1 7 {"type": "sample"}'], "Field required"),
        ([b"nican/1 7 " + b"[" * 100_000], "Malformed"),
        ([b"two", b"frames"], "must start with"),
    ],
)
def test_a_malformed_message_gets_an_error(bench, dial, frames, words):
    bench.manager()
    client = dial()
    client.send_multipart(frames)
    assert client.poll(60_000)
    reply = codec.decode_reply(client.recv())[1]
    assert isinstance(reply, Refusal) and words in reply.text
    assert bench.status().nodes == ()


def test_floods_and_oversized_messages_harm_no_one_else(bench, dial):
    manager = psutil.Process(bench.manager().pid)
    bench.status()
    before = manager.memory_info().rss
    large = dial()
    large.send(b"x" * (8 * codec.MAX_MESSAGE_BYTES))
    assert not large.poll(300)
    flood = dial()
    flood.sndhwm = 10
    for number in range(20_000):
        flood.send(codec.encode(1, AskStatus()) if number % 200 else b"x" * (3 * MIB))
        if number % 5000 == 0:
            assert bench.status().policy == "adaptive"
    assert manager.memory_info().rss < before + 100 * MIB


def test_monitors_find_a_manager_that_comes_later_or_again(bench):
    bench.start("monitor", "--name", "early")
    for _ in range(2):
        manager = bench.manager()
        until(lambda: bench.node("early"))
        manager.kill()
        manager.wait()
        assert bench.home.connection.exists()


def test_an_acknowledged_job_survives_kill_9(bench):
    patient = {"silent_s": 600, "stalled_s": 600}  # No launcher speaks for these jobs.
    manager = bench.manager(timeouts=patient)
    bench.monitor("n", "--cores", 1)
    with Channel(bench.home) as channel:
        [placed] = channel.request(Submit(jobs=(JobSpec(id="j", name="first"),)), Jobs).jobs
        manager.kill()
        bench.manager(timeouts=patient)
        until(lambda: bench.node("n").cores)
        both = Submit(jobs=(JobSpec(id="k", name="second"), JobSpec(id="j", name="first")))
        second, first = channel.request(both, Jobs).jobs
    assert (first.state, first.slots, second.state) == ("running", placed.slots, "waiting")


def test_a_damaged_journal_is_reported_and_kept(bench, nican):
    bench.home.make()
    damaged = b"nican journal 1\n00000000 {}\n"
    bench.home.journal.write_bytes(damaged)
    done = nican("manager", "start", "--detach")
    assert done.returncode == 1 and "damaged at line 2" in done.stderr
    assert bench.home.journal.read_bytes() == damaged


def test_a_channel_works_on_both_sides_of_a_fork(bench):
    bench.manager()
    with Channel(bench.home) as channel:
        channel.status()
        if (child := os.fork()) == 0:
            signal.alarm(20)
            os._exit(0 if channel.status().policy == "adaptive" else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert channel.status().policy == "adaptive"


def test_a_state_folder_with_a_long_path_works(bench, monkeypatch):
    monkeypatch.setenv("NICAN_HOME", str(bench.folder / ("long " * 30) / "home"))
    assert bench.result(bench.toy("--ranks", 2, tasks=3))["value"] == 5


def test_reload_takes_a_good_file_and_keeps_the_old_policy_for_a_bad_one(bench, nican):
    bench.manager()
    (bench.folder / "policy.toml").write_text('policy = "dsqf"\n')
    assert nican("manager", "reload").returncode == 0
    (bench.folder / "policy.toml").write_text('policy = "dsql"\n[memory]\nheadrom_mib = 1\n')
    bad = nican("manager", "reload")
    assert bad.returncode == 2 and "line 3" in bad.stderr and "headroom_mib" in bad.stderr
    assert bench.status().policy == "dsqf"


def test_metrics_keep_a_nodes_name_as_text(bench):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    manager = bench.start("manager", "start", "--metrics", port)
    bench.monitor('a"} 9\nx', "--cores", 1)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    line = 'nican_node_cores{node="a\\"} 9\\nx"} 1.0'
    until(lambda: line in opener.open(f"http://127.0.0.1:{port}").read().decode())
    page = opener.open(f"http://127.0.0.1:{port}").read().decode()
    assert "# TYPE nican_job_size gauge" in page and "_total" not in page
    assert {c.laddr.ip for c in psutil.Process(manager.pid).net_connections()} == {"127.0.0.1"}

"""Locks and state folders, with stand-ins for other machines and for file systems."""

import errno
import fcntl
import json
import os
import socket
import subprocess
import sys

import pytest

from nican.base import locks
from nican.base.home import Home
from nican.base.locks import Lock, LockBusy
from nican.errors import ManagerAway
from nican.manager.standing import Standing
from nican.transport.channel import Channel


@pytest.fixture(params=[None, errno.ENOSYS, errno.ENOLCK, 524])
def lock(request, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, "no flock here")

    if request.param:
        monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "_TOUCH_S", 0.02)
    monkeypatch.setattr(locks, "_LEASE_S", 0.3)
    monkeypatch.setattr(locks, "_RETRY_S", 0.01)
    return Lock(tmp_path / "lock")


def become(monkeypatch, machine):
    monkeypatch.setattr(socket, "gethostname", lambda: machine)


def test_one_holder_at_a_time(lock):
    with lock.held():
        assert lock.is_held()
        with pytest.raises(LockBusy), lock.held():
            pass
    assert not lock.is_held()
    with lock.held():
        assert lock.holder().is_here


def test_a_holder_that_was_killed_holds_nothing(lock):
    code = (
        "import os, sys, pathlib\nfrom nican.base.locks import Lock\n"
        "with Lock(pathlib.Path(sys.argv[1])).held():\n    os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, lock.path]).returncode == 9
    assert lock.holder() and not lock.is_held()
    with lock.held():
        assert lock.is_held()


def test_another_machine_sees_the_holder_though_flock_is_local(lock, monkeypatch):
    with lock.held():
        lock.path.unlink()  # The other machine's flock is then on a file of its own.
        become(monkeypatch, "other")
        monkeypatch.setattr(locks, "_LEASE_S", 60)
        assert lock.is_held()
        with pytest.raises(LockBusy), lock.held():
            pass


def test_a_holder_that_died_on_another_machine_is_replaced(lock):
    lock.path.with_name("lock.holder").write_text(json.dumps(["other", 1]))
    with lock.held():
        assert lock.holder().is_here


def test_each_machine_has_its_own_manager_until_one_serves_them_all(home, monkeypatch):
    become(monkeypatch, "login1")
    first = Home.find()
    Standing.here(None, "127.0.0.1", None).record(first)
    become(monkeypatch, "login2")
    assert (first.folder, Home.find().folder) == (home, home / "machine-login2")
    assert Home.find(any_standing=True) == first
    Standing.here(None, "0.0.0.0:5555", None).record(first)
    assert Home.find() == first


def test_a_standing_manager_of_the_first_release_keeps_its_folder(home, monkeypatch):
    home.mkdir()
    record = {"version": 1, "machine": "login1", "options": ["--listen=127.0.0.1"]}
    (home / "standing.json").write_text(json.dumps(record))
    become(monkeypatch, "login2")
    assert Home.find().folder != home
    become(monkeypatch, "login1")
    assert Home.find().folder == home


def test_a_command_that_finds_no_manager_points_to_a_batch_jobs(home):
    batch = Home.find("81234")
    batch.make()
    batch.connection.touch()
    with batch.manager_lock.held(), pytest.raises(ManagerAway, match="--allocation 81234"):
        Channel.to_running(Home.find())


def test_a_rank_finds_its_launchers_manager_unless_it_names_another_home(home, monkeypatch):
    launcher = Home.find()
    monkeypatch.setattr(os, "environ", {**os.environ, **launcher.environment})
    become(monkeypatch, "compute1")
    assert Home.find() == launcher
    os.environ["NICAN_HOME"] = str(home / "other")
    assert Home.find().folder == home / "other"

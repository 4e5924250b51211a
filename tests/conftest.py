import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_collection_modifyitems(items):
    """The quick set, `pytest -m "not slow"`, has unit tests alone."""
    for item in items:
        if item.path.relative_to(Path(__file__).parent).parts[0] != "unit":
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test, and no process that one starts, sees the user's cache or state."""
    folder = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.setenv("NICAN_HOME", str(folder / "home"))
        yield


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """Tests run side by side, where BLAS threads only spin waiting for each other's cores."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference cases in ../shared are not here")
    return SHARED


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A state folder of the test's own, for it and every process that it starts."""
    monkeypatch.setenv("NICAN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def nican(home, tmp_path):
    def run(*args, timeout=280, env=None):
        return subprocess.run(
            [sys.executable, "-m", "nican", *map(str, args)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    return run


@pytest.fixture
def bench(home, tmp_path, monkeypatch):
    """Real processes that know the toy solver. None outlives the test."""
    from harness import Bench

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("support")))
    bench = Bench(tmp_path)
    yield bench
    bench.close()

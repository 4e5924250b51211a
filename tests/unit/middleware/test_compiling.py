import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

KERNELS = """
from nican.base.compiling import kernel
from toy.constants import FACTOR

@kernel
def scaled(x):
    return FACTOR * x
"""
PROGRAM = """
from nican.base.compiling import announcing
from toy.kernels.loops import scaled

with announcing(lambda: print("compiling")):
    print(scaled(2))
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"


@pytest.fixture
def run_with(tmp_path):
    """Run a kernel whose constant lies outside its own folder."""
    (tmp_path / "toy" / "kernels").mkdir(parents=True)
    (tmp_path / "toy" / "kernels" / "loops.py").write_text(KERNELS)

    def run(factor, before="", **environment):
        (tmp_path / "toy" / "constants.py").write_text(f"FACTOR = {factor}\n")
        return subprocess.check_output(
            [sys.executable, "-B", "-c", before + PROGRAM],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | environment,
            stdin=subprocess.DEVNULL,
            text=True,
        ).split()

    return run


def entries(tmp_path):
    return sorted(tmp_path.glob("cache/*/kernels/*"))


def test_a_kernel_is_compiled_again_when_what_it_imports_changes_even_on_a_full_disk(run_with):
    assert run_with(3) == ["compiling", "6"]
    assert run_with(3) == ["6"]
    assert run_with(4, before=FULL_DISK) == ["compiling", "8"]
    assert run_with(4) == ["compiling", "8"]


def test_a_kept_kernel_is_loaded_without_numbas_compiler(run_with):
    at_exit = "import atexit, sys\n"
    at_exit += "atexit.register(lambda: print('numba.np.linalg' in sys.modules))\n"
    assert run_with(3, before=at_exit) == ["compiling", "6", "True"]
    assert run_with(3, before=at_exit) == ["6", "False"]


def test_each_processor_has_its_own_file_and_a_damaged_one_is_made_again(run_with, tmp_path):
    run_with(3)
    [native] = entries(tmp_path)
    assert run_with(3, NUMBA_CPU_NAME="generic") == ["compiling", "6"]
    assert len(entries(tmp_path)) == 2

    damaged = bytearray(native.read_bytes())
    damaged[len(damaged) // 3] ^= 1
    native.write_bytes(damaged)
    assert run_with(3) == ["compiling", "6"]


def test_a_kernel_runs_where_no_cache_folder_can_be_made(run_with, tmp_path):
    in_the_way = tmp_path / "toy" / "kernels" / "__pycache__"
    in_the_way.touch()
    nowhere = {"NUMBA_CACHE_DIR": str(in_the_way), "XDG_CACHE_HOME": str(in_the_way)}
    assert run_with(3, **nowhere) == ["compiling", "6"]

import subprocess
import sys

PROGRAM = """
import sys
from nican.base.compiling import announcing, kernel
from parts import scaled

@kernel
def twice_scaled(x):
    return 2 * scaled(x)

with announcing(lambda: print("compiling")):
    print(twice_scaled(1))
if "numba.np.arraymath" in sys.modules:
    print("compiler-loaded")
"""


def test_a_kernel_loads_without_the_compiler_until_a_helper_in_another_file_changes(tmp_path):
    def run_with(factor):
        helper = (
            f"from nican.base.compiling import helper\nscaled = helper(lambda x: {factor} * x)\n"
        )
        (tmp_path / "parts.py").write_text(helper)
        command = [sys.executable, "-B", tmp_path / "program.py"]
        return subprocess.check_output(command, text=True, stdin=subprocess.DEVNULL).split()

    (tmp_path / "program.py").write_text(PROGRAM)
    assert run_with(3) == ["compiling", "6", "compiler-loaded"]
    assert run_with(3) == ["6"]
    assert run_with(4) == ["compiling", "8", "compiler-loaded"]

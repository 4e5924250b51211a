"""How to install an optional part of NICAN, wherever NICAN itself was installed."""

import shlex
import sys
from importlib.metadata import requires
from importlib.util import find_spec


def install_command(extra: str) -> str:
    """A command that adds the extra's packages to this very environment.

    It names the packages, since NICAN itself is in no index. uv's environments have no pip.
    """
    lines = (line.partition(";") for line in requires("nican") or ())
    packages = [package.strip() for package, _, marker in lines if extra in marker]
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *packages])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])

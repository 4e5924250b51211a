"""Each solver's ratio to its peer.

Without a peer's path, the peer's stated times are scaled by this core's matrix rate.
"""

import argparse
import subprocess
import sys

from benchmarks.common import DEFAULT_CASES

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--openfmo", metavar="PATH", help="OpenFMO's program")
    parser.add_argument("--authors", metavar="PATH", help="the TDWP paper's program")
    parser.add_argument("--cases", metavar="DIR", default=DEFAULT_CASES, help="the timing cases")
    args = parser.parse_args()
    for script, option, peer in (
        ("fmo", "openfmo", args.openfmo),
        ("tdwp", "authors", args.authors),
    ):
        print(f"\n== {script.upper()} ==", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{script}.speed", "--cases", args.cases]
        if status := subprocess.call([*command, *([f"--{option}", peer] if peer else [])]):
            sys.exit(status)

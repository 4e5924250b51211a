"""Where the files that tests read are."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
DATA = ROOT / "tests" / "data"
STORED = ROOT / "tests" / "stored"
SUPPORT = ROOT / "tests" / "support"

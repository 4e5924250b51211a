"""The structures of an optimisation, as files."""

from pathlib import Path

from nican.errors import NicanError
from nican_fmo.model.arrays import Floats
from nican_fmo.model.elements import SYMBOLS
from nican_fmo.model.results import Step
from nican_fmo.model.system import System


def xyz_text(system: System, positions_angstrom: Floats, energy: float | None) -> str:
    lines = [str(len(system.numbers)), f"energy_hartree={energy:.9f} charge={system.charge}"]
    for number, (x, y, z) in zip(system.numbers.tolist(), positions_angstrom, strict=True):
        lines.append(f"{SYMBOLS[number]:<2} {x:z15.7f} {y:z15.7f} {z:z15.7f}")
    return "\n".join(lines) + "\n"


def add_step(system: System, step: Step, path: Path, is_first: bool) -> None:
    try:
        with path.open("w" if is_first else "a", encoding="utf-8") as file:
            file.write(xyz_text(system, step.positions_angstrom, step.energy))
    except OSError as error:
        raise NicanError(
            f"Cannot write to {path}: {error.strerror}. Check its space and permissions, then run "
            "again to resume."
        ) from None

"""Turn GAMESS's $PCM and $PCMCAV into the job's `solvent`."""

from typing import Any

from nican_fmo.formats.gamess_keywords import Keywords
from nican_fmo.formats.namelist import InputGroup
from nican_fmo.model.elements import SYMBOLS

_FIX = "Or use --set solvent=water in place of the file's solvent."
_RADII_ANGSTROM = {"H": 1.2, "O": 1.5}
"""GAMESS's, before scaling, for the elements that we have checked against its output."""
_SCALE = 1.2
_PARTIAL_SCREENING = 8
"""A bit of MODPAR."""
_LEFT_OUT = {
    "ICOMP": "the rescaling of the surface charges (ICOMP)",
    "ICAV": "cavitation (ICAV)",
    "IDISP": "dispersion and repulsion with the solvent (IDISP)",
}


def read_solvent(
    group: InputGroup, pcm: Keywords, cavity: Keywords, numbers: list[int]
) -> tuple[dict[str, Any], str]:
    """The job's table, and a note on how the result will differ from GAMESS's."""
    if "IFMO" not in pcm or pcm["IFMO"].integer() != -1:
        group.refuse(f"is supported only as PCM<1>. Set IFMO=-1. {_FIX}")
    solvent: dict[str, Any] = {"radii_angstrom": _radii(cavity, numbers), "screening": "local"}
    if "EPS" in pcm:
        solvent["epsilon"] = pcm["EPS"].real()
    elif "SOLVNT" not in pcm or pcm["SOLVNT"].word() not in ("WATER", "H2O"):
        group.refuse(f"needs SOLVNT=WATER, or another solvent's dielectric constant as EPS. {_FIX}")
    if "MODPAR" in pcm and pcm["MODPAR"].integer() & _PARTIAL_SCREENING:
        solvent["screening"] = "partial"

    note = (
        "The cavity is not GAMESS's: each sphere has 302 smooth charges in place of its tesserae, "
        "which can move the solvent's term by several per cent."
    )
    others = sorted({SYMBOLS[number] for number in numbers} - solvent["radii_angstrom"].keys())
    if others:
        note += f" The spheres of {', '.join(others)} have 1.2 times Bondi's radii."
    left_out = [term for key, term in _LEFT_OUT.items() if key in pcm and pcm[key].integer()]
    if left_out:
        note += f" The energy leaves out {'; '.join(left_out)}."
    return solvent, note


def _radii(cavity: Keywords, numbers: list[int]) -> dict[str, float]:
    """RIN gives radii by atom, and ours are by element."""
    scales = cavity["ALPHA"].reals() if "ALPHA" in cavity else {0: _SCALE}
    if 0 not in scales or len(set(scales.values())) > 1:
        cavity["ALPHA"].refuse(f" is supported only as one factor for all atoms. {_FIX}")
    given = cavity["RIN"].reals() if "RIN" in cavity else {}
    if max(given, default=0) >= len(numbers):
        cavity["RIN"].refuse(f" has more values than the {len(numbers)} atoms.")
    radii: dict[str, float | None] = {}
    for atom, number in enumerate(numbers):
        symbol = SYMBOLS[number]
        radius = given.get(atom) or _RADII_ANGSTROM.get(symbol)
        if radii.setdefault(symbol, radius) != radius:
            cavity["RIN"].refuse(f" must give every {symbol} the same radius. {_FIX}")
    if scales[0] != _SCALE and None in radii.values():
        cavity["ALPHA"].refuse(f" other than 1.2 needs RIN for every atom but H and O. {_FIX}")
    return {symbol: round(scales[0] * radius, 9) for symbol, radius in radii.items() if radius}

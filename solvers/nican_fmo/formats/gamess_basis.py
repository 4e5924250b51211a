"""Name the basis set that a GAMESS input describes in $BASIS or $DATA."""

import re

from nican_fmo.formats.gamess_keywords import Keywords
from nican_fmo.formats.namelist import InputGroup
from nican_fmo.formats.words import element, real
from nican_fmo.model.elements import SYMBOLS

MINI = "scaled mini"
"""GAMESS scales the exponents of Huzinaga's set for use in molecules."""
_FIX = "Name a basis with --set basis=NAME to use that instead."
_POPLE = {("N21", "3"): "3-21", ("N21", "6"): "6-21", ("N31", "4"): "4-31"}
_POPLE |= {("N31", "6"): "6-31", ("N311", "6"): "6-311"}
_POLARISATION = {"N31": "POPN31", "N311": "POPN311"}
_D_EXPONENTS = {"Li": 0.2, "Be": 0.4, "B": 0.6, "Na": 0.175, "Mg": 0.175, "Al": 0.325, "Si": 0.45}
_D_EXPONENTS |= {"P": 0.55, "S": 0.65, "Cl": 0.75} | dict.fromkeys(("C", "N", "O", "F"), 0.8)
"""Those of 6-31G*. In 6-31G**, hydrogen's p exponent is 1.1."""


def from_keywords(group: InputGroup, keywords: Keywords, numbers: set[int]) -> str:
    if "GBASIS" not in keywords:
        group.refuse(f"has no GBASIS. {_FIX}")
    family = keywords["GBASIS"].word()
    gaussians, d, p, f = (
        keywords[name].integer() if name in keywords else 0
        for name in ("NGAUSS", "NDFUNC", "NPFUNC", "NFFUNC")
    )
    heavy_plus, light_plus = (n in keywords and keywords[n].flag() for n in ("DIFFSP", "DIFFS"))
    polar = keywords["POLAR"].word() if "POLAR" in keywords else None
    name = None
    if family in ("STO", "N21") and max(numbers) < 11:
        d = 0  # In these families, polarisation starts at sodium.
    if not (d or p or f or heavy_plus or light_plus):
        name = _plain_name(family, str(gaussians), numbers)
    elif (
        gaussians == 6
        and family in _POLARISATION
        and polar in (None, _POLARISATION[family])
        and (d, p, f) in ((0, 0, 0), (1, 0, 0), (1, 1, 0))
        and (heavy_plus or not light_plus)
    ):
        # With two or three shells, GAMESS splits the exponents otherwise than the named sets do.
        plus = "++" if light_plus else "+" if heavy_plus else ""
        name = f"{_POPLE[family, '6']}{plus}g{'*' * (d + p)}"
    if name is None:
        given = " ".join(f"{key}={keyword.word()[:20]}" for key, keyword in keywords.items())
        group.refuse(f"{given} is not supported: no named basis set is known to equal it. {_FIX}")
    return name


def from_data(group: InputGroup, numbers: set[int]) -> str:
    """Recognise the usual sets where $DATA spells them out for each element."""
    shells = _shells_by_element(group)
    if absent := sorted(numbers - {number for number, rows in shells.items() if rows}):
        group.refuse(f"gives no basis for {SYMBOLS[absent[0]]}, and there is no $BASIS. {_FIX}")
    family, gaussians, *_ = [*shells[min(numbers)][0], "", ""]
    name = _plain_name(family, gaussians, numbers)
    for stars in ("", "*", "**") if name == "6-31g" else ("",):
        if name and all(
            shells[number][0] == shells[min(numbers)][0]
            and _is_polarised(shells[number][1:], number, len(stars))
            for number in numbers
        ):
            return name + stars
    odd = [
        SYMBOLS[number]
        for number in sorted(numbers)
        if not any(_is_polarised(shells[number][1:], number, stars) for stars in range(3))
    ]
    where = f" for {', '.join(odd)}" if odd else ""
    group.refuse(f"spells out a basis set of its own{where}, which is not supported. {_FIX}")


def _plain_name(family: str, gaussians: str, numbers: set[int]) -> str | None:
    if family == "STO" and gaussians in ("2", "3", "4", "5", "6"):
        return f"sto-{gaussians}g"
    if (family, gaussians) in _POPLE:
        return f"{_POPLE[family, gaussians]}g"
    if family == "MINI":
        return MINI
    if family == "MIDI" or re.fullmatch(r"PCSEG-[0-4]", family):
        return family.lower()
    if re.fullmatch(r"APCSEG-[0-4]", family):
        return f"aug-{family[1:].lower()}"
    if dunning := re.fullmatch(r"(A?)CC([DTQ5])", family):
        # GAMESS's sets have the extra tight d function from sodium to argon.
        zeta = f"({dunning[2]}+d)" if numbers & set(range(11, 19)) else dunning[2]
        return f"{'aug-' if dunning[1] else ''}cc-pv{zeta.lower()}z"
    return None


def _shells_by_element(group: InputGroup) -> dict[int, list[list[str]]]:
    shells: dict[int, list[list[str]]] = {}
    current: list[list[str]] | None = None
    symmetry_line = min((line for line, _ in group.rows()), default=0)
    for line, text in group.lines:
        for part in text.upper().replace(",", " ").split(";") if line > symmetry_line else ():
            words = part.split()
            if not words:
                current = None
            elif current is not None:
                current.append(words)
            elif len(words) > 1 and (number := element(words[1])) and number not in shells:
                current = shells[number] = []
            else:
                group.refuse(f"must give one basis for each element. {_FIX}", line)
    return shells


def _is_polarised(rows: list[list[str]], number: int, stars: int) -> bool:
    """Whether `rows` are just the shell that 6-31G gains with that many stars."""
    if stars < (2 if number == 1 else 1):
        return not rows
    shell, exponent = ("P", 1.1) if number == 1 else ("D", _D_EXPONENTS.get(SYMBOLS[number]))
    if len(rows) != 2 or len(rows[1]) < 2 or exponent is None:
        return False
    return rows[0] == [shell, "1"] and real(rows[1][1]) == exponent

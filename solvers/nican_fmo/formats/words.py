"""Numbers and element names as chemistry programs write them."""

import re
from typing import NoReturn

from nican.errors import InputError
from nican_fmo.model.elements import atomic_number

_REAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.ASCII)
_FORTRAN_AND_TYPOGRAPHY = str.maketrans("dDE−", "eee-")


def real(word: str) -> float | None:
    """A finite number, perhaps with a Fortran exponent, or None if `word` is something else."""
    word = word.translate(_FORTRAN_AND_TYPOGRAPHY)
    return float(word) if _REAL.fullmatch(word) and abs(float(word)) < 1e300 else None


def whole(word: str) -> int | None:
    value = real(word)
    return int(value) if value is not None and value.is_integer() else None


def element(word: str) -> int | None:
    """The atomic number in a word such as Cl, CL, 17, 17.0 or Cl2."""
    if (number := whole(word)) is not None:
        return atomic_number(str(number))
    label = re.fullmatch(r"([A-Za-z]{1,2})([\d_(:+-].*)?", word)
    return atomic_number(label[1]) if label else None


def refuse(path: object, line: int, fault: str) -> NoReturn:
    raise InputError(f"{path}, line {line}: {fault}")


def quoted(text: str) -> str:
    """A piece of the user's file, made safe and short for a message."""
    text = " ".join(text.split())
    return repr(text if len(text) <= 60 else f"{text[:60]}...")

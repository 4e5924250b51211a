"""Which basis set each element gets."""

from nican_fmo.model.arrays import Integers
from nican_fmo.model.elements import SYMBOLS, atomic_number
from nican_fmo.model.job import DEFAULT_BASIS

FALLBACK_NOTE = f"{DEFAULT_BASIS} ends at krypton"
_KRYPTON = 36
_BEYOND_KRYPTON = "def2-svp"


def main_basis(basis: str | dict[str, str]) -> str:
    """The set of the elements that the job's `basis` does not name."""
    if isinstance(basis, str):
        return basis
    return next((name for key, name in basis.items() if key.lower() == "default"), DEFAULT_BASIS)


def choose_bases(
    basis: str | dict[str, str], numbers: Integers
) -> tuple[str, dict[int, str], list[str]]:
    """The main set, the other sets of the elements present, and a note on any that we chose."""
    main = main_basis(basis)
    named = {} if isinstance(basis, str) else {atomic_number(k): v for k, v in basis.items()}
    others = {}
    unserved = []
    for number in sorted(set(numbers.tolist())):
        if number in named:
            if named[number].lower() != main.lower():
                others[number] = named[number].lower()
        elif main.lower() == DEFAULT_BASIS and number > _KRYPTON:
            others[number] = _BEYOND_KRYPTON
            unserved.append(SYMBOLS[number])
    if not unserved:
        return main, others, []
    note = (
        f"{FALLBACK_NOTE}, so {_BEYOND_KRYPTON} with its core potential is used for "
        f"{', '.join(unserved)}. Set `basis.{unserved[0]}` for another."
    )
    return main, others, [note]

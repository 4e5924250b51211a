"""Find the fragments that the job's `ligand` names."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nican.config import suggest
from nican.errors import InputError
from nican_fmo.geometry import Geometry
from nican_fmo.system import Fragment


def find_ligand(
    wanted: Sequence[str], fragments: Sequence[Fragment], geometry: Geometry
) -> tuple[int, ...]:
    """Each entry is a name (LIG, LIG-301, A:LIG-301, or A: for a chain) or a fragment's number."""
    if not wanted:
        return ()
    named = _fragments_by_name(fragments, geometry)
    found: set[int] = set()
    for entry in wanted:
        # Names come first, as some residues' are all digits.
        text = entry.strip()
        if text.upper() in named:
            found |= named[text.upper()]
        elif text.isdecimal() and len(text) < 9 and 1 <= int(text) <= len(fragments):
            found.add(int(text) - 1)
        else:
            nearest = suggest(text, list(named))
            hint = nearest if nearest.startswith("Did") else "`nican plan` lists them."
            raise InputError(
                f"`ligand` is '{text}', which is neither a fragment's name nor a number from 1 to "
                f"{len(fragments)}. {hint}"
            )
    if len(found) == len(fragments):
        raise InputError("`ligand` names every fragment, leaving none to rank. Give its number.")
    return tuple(sorted(found))


def _fragments_by_name(fragments: Sequence[Fragment], geometry: Geometry) -> dict[str, set[int]]:
    named: dict[str, set[int]] = defaultdict(set)
    sizes = Counter(geometry.residues)
    for index, fragment in enumerate(fragments):
        named[fragment.name.upper()].add(index)
        held = Counter(geometry.residues[atom] for atom in fragment.atoms if geometry.residues)
        for residue, count in held.items():
            if 2 * count > min(sizes[residue], len(fragment.atoms)):
                chain, name, number = residue.chain, residue.name, residue.number
                spellings = [name, f"{name}-{number}", f"{name}{number}"]
                spellings += [f"{chain}:{rest}" for rest in ["", number, *spellings] if chain]
                for spelling in spellings:
                    named[spelling.upper()].add(index)
    return dict(named)

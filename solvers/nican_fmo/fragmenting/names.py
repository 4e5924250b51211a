"""Name fragments, and find those that a job's keys name."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nican.base.config import suggest
from nican.errors import InputError
from nican_fmo.model.elements import formula
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.system import Fragment

_NAMED_RESIDUES = 3


def name_pieces(geometry: Geometry, pieces: Sequence[Sequence[int]]) -> list[str]:
    """Name each for the residues that lie mostly in it, or else by its formula."""
    if not geometry.has_residues:
        return [formula(geometry.numbers[list(piece)].tolist()) for piece in pieces]
    sizes = Counter(geometry.residues)
    names = []
    for piece in pieces:
        held = Counter(geometry.residues[atom] for atom in piece)
        own = [str(residue) for residue, count in held.items() if 2 * count > sizes[residue]]
        if len(own) > _NAMED_RESIDUES:
            own = [f"{own[0]}..{own[-1]}"]
        names.append("+".join(own) or str(held.most_common(1)[0][0]))
    return names


def find_fragments(
    key: str, wanted: Sequence[str], fragments: Sequence[Fragment], geometry: Geometry
) -> list[set[int]]:
    """For each name (LIG, LIG-301, A:LIG-301, or A: for a chain) or number in the job's `key`."""
    named = _fragments_by_name(fragments, geometry) if wanted else {}
    found = []
    for text in map(str.strip, wanted):
        # Names come first, as some residues' are all digits.
        if text.upper() in named:
            found.append(named[text.upper()])
        elif text.isdecimal() and 1 <= int(text) <= len(fragments):
            found.append({int(text) - 1})
        else:
            nearest = suggest(text, list(named))
            hint = nearest if nearest.startswith("Did") else "`nican plan` lists them."
            raise InputError(
                f"`{key}` has '{text}', which is neither a fragment's name nor a number from 1 to "
                f"{len(fragments)}. {hint}"
            )
    return found


def find_ligand(
    wanted: Sequence[str], fragments: Sequence[Fragment], geometry: Geometry
) -> tuple[int, ...]:
    found = set().union(*find_fragments("ligand", list(dict.fromkeys(wanted)), fragments, geometry))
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

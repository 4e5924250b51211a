"""Choose fragments: one per residue in a protein or nucleic acid, else one per molecule."""

from collections import Counter
from collections.abc import Sequence

from nican_fmo.bonds import Bonds, connected
from nican_fmo.elements import C, N, O, formula
from nican_fmo.geometry import Geometry
from nican_fmo.system import Cut

_PHOSPHORUS = 15
_NAMED_RESIDUES = 3


def backbone_cuts(geometry: Geometry, bonds: Bonds) -> list[Cut]:
    """Cα–C before each peptide bond, and C5'–C4' after each phosphodiester.

    They are found by bonds, not names, so modified residues and other naming schemes work too.
    """
    if not geometry.has_residues:
        return []
    numbers, partners, residues = geometry.numbers.tolist(), bonds.neighbours, geometry.residues

    def bonded(atom: int, element: int, degree: int | None = None) -> list[int]:
        return [
            p
            for p in partners[atom]
            if numbers[p] == element and degree in (None, len(partners[p]))
        ]

    def is_peptide_carbonyl(atom: int) -> bool:
        return bool(bonded(atom, O, 1)) and any(
            residues[n] != residues[atom] for n in bonded(atom, N)
        )

    def follows_phosphodiester(atom: int) -> bool:
        phosphates = [p for oxygen in bonded(atom, O, 2) for p in bonded(oxygen, _PHOSPHORUS)]
        links = [oxygen for p in phosphates for oxygen in bonded(p, O)]
        return len(bonded(atom, C)) == 1 and any(residues[o] != residues[atom] for o in links)

    cuts = []
    for atom, number in enumerate(numbers):
        if number != C or len(partners[atom]) != 4:
            continue
        if bonded(atom, N):
            attached = [c for c in bonded(atom, C, 3) if is_peptide_carbonyl(c)]
        else:
            attached = bonded(atom, C, 4) if follows_phosphodiester(atom) else []
        cuts += [Cut(atom, other) for other in attached[:1] if residues[other] == residues[atom]]
    return cuts


def split(geometry: Geometry, bonds: Bonds, cuts: Sequence[Cut]) -> list[list[int]]:
    """The pieces that `cuts` leave, in the order of their first atoms.

    A metal stands alone, unless it touches an atom of its own residue, as in a haem.
    """
    links = {atom: list(partners) for atom, partners in enumerate(bonds.neighbours)}
    for cut in cuts:
        links[cut.detached].remove(cut.attached)
        links[cut.attached].remove(cut.detached)
    for atom, metals in bonds.metals.items() if geometry.has_residues else ():
        for metal in metals:
            if geometry.residues[atom] == geometry.residues[metal]:
                links[atom].append(metal)
                links[metal].append(atom)
    return [sorted(piece) for piece in connected(links)]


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

"""Choose fragments: one per residue in a protein or nucleic acid, else one per molecule."""

from collections.abc import Sequence

from nican_fmo.fragmenting.bonds import Bonds, connected
from nican_fmo.fragmenting.charges.formal import Reading
from nican_fmo.model.elements import SALT_METALS, C, H, N, O, P
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.system import Cut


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
        phosphates = [p for oxygen in bonded(atom, O, 2) for p in bonded(oxygen, P)]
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


def split(
    geometry: Geometry, bonds: Bonds, cuts: Sequence[Cut], reading: Reading
) -> list[list[int]]:
    """The pieces that `cuts` leave, in the order of their first atoms."""
    links = {atom: list(partners) for atom, partners in enumerate(bonds.neighbours)}
    for cut in cuts:
        links[cut.detached].remove(cut.attached)
        links[cut.attached].remove(cut.detached)
    for metal, atom in _metal_links(geometry, bonds, reading):
        links[atom].append(metal)
        links[metal].append(atom)
    return [sorted(piece) for piece in connected(links)]


def _metal_links(geometry: Geometry, bonds: Bonds, reading: Reading) -> list[tuple[int, int]]:
    """Each metal with the atoms that share its fragment. Residues, if there are any, decide."""
    contacts = [(metal, atom) for atom, metals in bonds.metals.items() for metal in metals]
    if geometry.has_residues:
        residues = geometry.residues
        return [(a, b) for a, b in contacts + bonds.metal_pairs if residues[a] == residues[b]]
    numbers, partners = geometry.numbers.tolist(), bonds.neighbours
    donors: dict[int, list[int]] = {metal: [] for pair in bonds.metal_pairs for metal in pair}
    for metal, atom in contacts:
        is_saturated = len(partners[atom]) == {H: 1, C: 4}.get(numbers[atom])
        if not is_saturated or reading.states[atom].charge:
            donors.setdefault(metal, []).append(atom)

    def is_water(atom: int) -> bool:
        return numbers[atom] == O and [numbers[p] for p in partners[atom]] == [H, H]

    def is_complex(metal: int) -> bool:
        if numbers[metal] not in SALT_METALS:
            return not all(map(is_water, donors[metal]))
        # An organolithium, a hydride or a chlorophyll, but not a salt or a solvated ion.
        anions = [numbers[atom] for atom in donors[metal] if reading.states[atom].charge < 0]
        return C in anions or H in anions or anions.count(N) > 1

    complexes = filter(is_complex, donors)
    return [(metal, atom) for metal in complexes for atom in donors[metal]] + bonds.metal_pairs

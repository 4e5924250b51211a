"""Choose fragments: one per residue in a protein or nucleic acid, else one per molecule."""

from collections.abc import Sequence

from nican_fmo.fragmenting.bonds import Bonds
from nican_fmo.fragmenting.charges.groups import ChargeGroup
from nican_fmo.fragmenting.charges.residues import atoms_by_residue
from nican_fmo.fragmenting.charges.skeleton import Skeleton
from nican_fmo.model.elements import D_BLOCK, SALT_METALS, C, H, N, O, P
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.graphs import components
from nican_fmo.model.system import Cut

_LARGEST_CAP = 3
"""In heavy atoms. An acetyl or a methylamide stays with the residue that it caps."""
_FARTHEST_CUT = 4
"""In bonds from a link between two residues."""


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


def automatic_cuts(skeleton: Skeleton) -> list[Cut]:
    """Those of the backbones, and those that free covalent ligands and sugars.

    Detaching two bonded carbons, such as a serine's Cα and Cβ, puts the total energy tens of
    kcal/mol off. There the backbone is left whole, and the residue joins the next one.
    """
    backbone = backbone_cuts(skeleton.geometry, skeleton.bonds)
    links = _link_cuts(skeleton, backbone)
    too_near = {atom for cut in links for atom in skeleton.partners[cut.detached]}
    return [cut for cut in backbone if cut.detached not in too_near] + links


def _link_cuts(skeleton: Skeleton, backbone: Sequence[Cut]) -> list[Cut]:
    """A cut at or near each link to a covalent ligand or a sugar.

    Links between two residues of a chain, such as disulfides, are left whole.
    """
    geometry = skeleton.geometry
    if not geometry.has_residues:
        return []
    residues = geometry.residues
    in_chain = {residues[cut.detached] for cut in backbone}
    links = [
        (a, b)
        for a, partners in enumerate(skeleton.partners)
        for b in partners
        if a < b and residues[a] != residues[b]
    ]
    attached = {cut.attached for cut in backbone}
    # The residue that follows a cut peptide bond or phosphodiester needs no cut of its own.
    links = [(a, b) for a, b in links if a not in attached and b not in attached]
    loose = {
        residue
        for residue, atoms in atoms_by_residue(geometry).items()
        if residue not in in_chain
        and not residue.is_standard
        and sum(skeleton.numbers[atom] != H for atom in atoms) > _LARGEST_CAP
    }
    taken = {cut.detached for cut in backbone}
    cuts = []
    for a, b in links:
        if residues[a] in loose or residues[b] in loose:
            host, guest = (b, a) if residues[b] not in loose else (a, b)
            if cut := _nearest_cut(skeleton, host, guest, taken):
                taken |= {cut.detached, *skeleton.partners[cut.detached]}
                cuts.append(cut)
    return cuts


def _nearest_cut(skeleton: Skeleton, host: int, guest: int, taken: set[int]) -> Cut | None:
    """The link itself if it ends on an sp3 carbon, and else the nearest bond outside a ring.

    The host's side comes first, so that the ligand stays whole.
    """

    def can_detach(atom: int) -> bool:
        is_sp3 = skeleton.numbers[atom] == C and len(skeleton.partners[atom]) == 4
        return is_sp3 and atom not in taken

    # Of a glycosidic bond's two sides, only the anomeric one is a carbon.
    for detached, attached in ((guest, host), (host, guest)):
        if can_detach(detached):
            return Cut(detached, attached)
    residues = skeleton.geometry.residues
    for start, behind in ((host, guest), (guest, host)):
        seen = {start, behind}
        shell = [start]
        for _ in range(_FARTHEST_CUT):
            steps = [
                (near, far)
                for near in shell
                for far in skeleton.partners[near]
                if far not in seen and residues[far] == residues[start]
            ]
            for near, far in steps:
                if can_detach(far) and _leads_to_bulk(skeleton, near, far):
                    return Cut(far, near)
            shell = [far for _, far in steps]
            seen.update(shell)
    return None


def _leads_to_bulk(skeleton: Skeleton, near: int, far: int) -> bool:
    """Whether cutting a bond parts the link from more than a methyl, and opens no ring."""
    residues = skeleton.geometry.residues
    reached = [far]
    for atom in reached:
        for other in skeleton.partners[atom]:
            if other == near and atom != far:
                return False
            if other != near and other not in reached and residues[other] == residues[far]:
                reached.append(other)
    return sum(skeleton.numbers[atom] != H for atom in reached) > _LARGEST_CAP


def split(bonds: Bonds, cuts: Sequence[Cut], joined: list[tuple[int, int]]) -> list[list[int]]:
    """The pieces that `cuts` leave, with the `joined` pairs together, in their atoms' order."""
    severed = {frozenset((cut.detached, cut.attached)) for cut in cuts}
    links = [
        (a, b)
        for a, partners in enumerate(bonds.neighbours)
        for b in partners
        if a < b and frozenset((a, b)) not in severed
    ]
    return components(len(bonds.neighbours), links + joined)


def metal_links(skeleton: Skeleton, groups: Sequence[ChargeGroup]) -> list[tuple[int, int]]:
    """Each metal with the atoms that share its fragment."""
    bonds = skeleton.bonds
    numbers = skeleton.numbers
    contacts = [(metal, atom) for atom, metals in bonds.metals.items() for metal in metals]
    if not skeleton.geometry.has_residues:
        anions = {a for group in groups for a, state in group.states.items() if state.charge < 0}
        return links_in_molecules(skeleton, anions)
    donors: dict[int, list[int]] = {}
    for metal, atom in contacts:
        # A ring's carbon may come near, but in a protein it is no ligand.
        is_carbon = numbers[atom] == C and skeleton.geometry.residues[atom].is_standard
        if numbers[metal] in D_BLOCK and skeleton.is_donor(atom) and not is_carbon:
            donors.setdefault(metal, []).append(atom)
    sites = [
        (metal, atom)
        for metal, atoms in donors.items()
        if not all(_is_water(skeleton, atom) for atom in atoms)
        for atom in atoms
    ]
    return links_in_residues(skeleton.geometry, bonds) + sites


def links_in_residues(geometry: Geometry, bonds: Bonds) -> list[tuple[int, int]]:
    """Each metal with the atoms of its own residue that it touches, as in a haem."""
    contacts = [(metal, atom) for atom, metals in bonds.metals.items() for metal in metals]
    residues = geometry.residues
    return [(a, b) for a, b in contacts + bonds.metal_pairs if residues[a] == residues[b]]


def links_in_molecules(skeleton: Skeleton, anions: set[int]) -> list[tuple[int, int]]:
    """Without residues, each metal with its ligands, unless it is a salt's or a solvated ion."""
    bonds = skeleton.bonds
    numbers = skeleton.numbers
    donors: dict[int, list[int]] = {}
    for atom, metals in bonds.metals.items():
        is_saturated = len(skeleton.partners[atom]) == {H: 1, C: 4}.get(numbers[atom])
        for metal in () if is_saturated else metals:
            donors.setdefault(metal, []).append(atom)

    def is_complex(metal: int) -> bool:
        if numbers[metal] not in SALT_METALS:
            return not all(_is_water(skeleton, atom) for atom in donors[metal])
        # An organolithium, a hydride or a chlorophyll, but not a salt or a solvated ion.
        charged = [numbers[atom] for atom in donors[metal] if atom in anions]
        return C in charged or H in charged or charged.count(N) > 1

    complexes = filter(is_complex, donors)
    return [(metal, atom) for metal in complexes for atom in donors[metal]] + bonds.metal_pairs


def _is_water(skeleton: Skeleton, atom: int) -> bool:
    return skeleton.numbers[atom] == O and len(skeleton.bonded(atom, H)) == 2

"""Divide a structure as release 0.1.0 did, for the folders that it left half done.

It cut only backbones, and joined a metal only to its own residue. Its charges cannot be found
again from the structure, so resuming.py finds them from the folder and passes them as `charges`.
"""

from nican_fmo.fragmenting.bonds import find_bonds
from nican_fmo.fragmenting.charges.groups import read_groups
from nican_fmo.fragmenting.charges.skeleton import Skeleton
from nican_fmo.fragmenting.cutting import backbone_cuts, links_in_residues, metal_links
from nican_fmo.fragmenting.fragments import Division, cut_up, stated_owners
from nican_fmo.fragmenting.names import by_atom, by_fragment
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.job import FmoJob
from nican_fmo.model.system import Fragment

NOTE = (
    "Release 0.1.0 began this run, so it keeps that release's fragments, charges and hybrids, "
    "which today's rules might change or refuse. Choose a new --out to use today's."
)


def divide_as_first_release(geometry: Geometry, job: FmoJob) -> Division:
    """Without `charges`, each fragment gets the likeliest one that pairs all its electrons."""
    bonds = find_bonds(geometry, stated_owners(geometry, job))
    skeleton = Skeleton.of(geometry, bonds)
    groups = read_groups(skeleton, by_atom(job.atom_charges, geometry))
    found = backbone_cuts(geometry, bonds)
    if geometry.has_residues:
        joined = links_in_residues(geometry, bonds)
    else:
        joined = metal_links(skeleton, groups)
    uncharged, cuts = cut_up(geometry, job, bonds, found, joined)

    protons = list(skeleton.numbers)
    for cut in cuts:
        protons[cut.detached] -= 1
        protons[cut.attached] += 1
    by_first_atom = {group.first_atom: group.charge for group in groups}
    stated = by_fragment("fragment_charges", job.fragment_charges, uncharged, geometry)
    stated = dict(enumerate(job.charges or ())) | stated
    fragments = []
    for index, fragment in enumerate(uncharged):
        charge = stated.get(index, sum(by_first_atom.get(atom, 0) for atom in fragment.atoms))
        charge -= (sum(protons[atom] for atom in fragment.atoms) - charge) % 2
        fragments.append(Fragment(fragment.name, fragment.atoms, charge))
    return Division(fragments, cuts, [], [NOTE])

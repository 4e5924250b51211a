"""What an n-mer's SCF needs besides its environment."""

from nican_fmo.expansion import hybrids
from nican_fmo.expansion.nmers import Nmer, Structure
from nican_fmo.expansion.team import Team
from nican_fmo.integrals.products import Charge, Products, add_potential, nuclear_repulsion, share
from nican_fmo.integrals.repulsion import IntegralColumns, Repulsion
from nican_fmo.methods.memory import scf_doubles
from nican_fmo.model.arrays import Floats


class NmerHamiltonian:
    """The integrals of an n-mer alone. Make it on every rank of the team alike.

    `core` is the kinetic energy plus the attraction of its own nuclei, and is whole on the leader
    only. `repulsion` gives this rank's share of J and K, and `nuclear` is the nuclei's repulsion.
    """

    def __init__(
        self, structure: Structure, nmer: Nmer, products: Products, hybrid_table: Floats, team: Team
    ) -> None:
        self.nmer = nmer
        self.overlap = products.overlap
        nuclei = structure.positions[nmer.atoms], nmer.charges
        self.nuclear = nuclear_repulsion(*nuclei, *nuclei) / 2

        attraction = products.blank()
        chosen = share(products.order, team.comm)
        add_potential(structure.basis, attraction, chosen, Charge.nuclei(*nuclei), 1.0, 0.0)
        self.core = team.sum(products.matrix(attraction)) + products.kinetic
        elements = structure.basis.elements
        numbers = structure.system.numbers[nmer.atoms].tolist()
        if team.leads and any(elements[number].core_potential for number in numbers):
            from nican_fmo.integrals.libraries import core_potentials

            self.core += core_potentials(elements, numbers, nuclei[0], structure.system.cartesian)
        self.projected = hybrids.projected(structure, nmer, hybrid_table)

        columns = IntegralColumns(products)
        room_bytes = team.budget_bytes - columns.nbytes - 8 * scf_doubles(products.size)
        self.repulsion = Repulsion(columns, room_bytes, team.comm.rank, team.comm.size)
        self.nbytes = self.repulsion.nbytes + self.core.nbytes + products.nbytes

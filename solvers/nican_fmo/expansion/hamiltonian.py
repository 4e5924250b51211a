"""What an n-mer's SCF needs besides the field."""

from nican_fmo.expansion import hybrids
from nican_fmo.expansion.nmers import Nmer, Structure
from nican_fmo.expansion.team import Team
from nican_fmo.integrals.products import Charge, Products, add_potential, nuclear_repulsion, share
from nican_fmo.integrals.repulsion import IntegralColumns, Repulsion
from nican_fmo.methods.memory import scf_doubles
from nican_fmo.model.arrays import Floats


class NmerHamiltonian:
    """Collective. Only the leader's `core` is whole, and each rank's `repulsion` is a share."""

    def __init__(
        self, structure: Structure, nmer: Nmer, products: Products, hybrid_table: Floats, team: Team
    ) -> None:
        self.nmer, self.overlap = nmer, products.overlap
        nuclei = structure.positions[nmer.atoms], nmer.charges
        self.nuclear = nuclear_repulsion(*nuclei, *nuclei) / 2

        attraction, chosen = products.blank(), share(products.order, team.comm)
        add_potential(structure.basis, attraction, chosen, Charge.nuclei(*nuclei), 1.0, 0.0)
        self.core = team.sum(products.matrix(attraction)) + products.kinetic
        elements, numbers = structure.basis.elements, structure.system.numbers[nmer.atoms].tolist()
        if team.leads and any(elements[number].core_potential for number in numbers):
            from nican_fmo.integrals.libraries import core_potentials

            self.core += core_potentials(elements, numbers, nuclei[0], structure.system.cartesian)
        self.projected = hybrids.projected(structure, nmer, hybrid_table)

        columns = IntegralColumns(products)
        room_bytes = team.budget_bytes - columns.nbytes - 8 * scf_doubles(products.size)
        self.repulsion = Repulsion(columns, room_bytes, team.comm.rank, team.comm.size)
        self.nbytes = self.repulsion.nbytes + self.core.nbytes + products.nbytes

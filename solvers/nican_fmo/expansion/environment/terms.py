"""What an n-mer feels from outside, as a list of terms."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from nican_fmo.expansion.nmers import Nmer
from nican_fmo.expansion.team import Team
from nican_fmo.integrals.products import Products
from nican_fmo.model.arrays import Floats

PROBE_BOHR = 1.9
PROBES_BOHR = PROBE_BOHR * np.vstack([np.eye(3), -np.eye(3)])
"""Points about an atom, at which a potential is sampled to see whether it has changed."""


class EnvironmentTerm(Protocol):
    """One source of potential. Its state follows the monomers' densities from sweep to sweep."""

    name: str

    def potential(self, nmer: Nmer, products: Products, comm: Any) -> Floats:
        """Return this rank's share of the term's matrix over the n-mer's functions."""

    def energy(self) -> float:
        """Return what the term adds to the total, besides the n-mers' contributions."""


def potentials(
    environment: Sequence[EnvironmentTerm], nmer: Nmer, products: Products, team: Team
) -> dict[str, Floats]:
    """Return each term's matrix by its name. Only the leader's are whole."""
    return {term.name: team.sum(term.potential(nmer, products, team.comm)) for term in environment}

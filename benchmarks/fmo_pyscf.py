"""FMO with a PySCF object for each task: the benchmark's baseline, and the tests' second opinion.

It takes clusters of waters or other molecules of H, C, N and O, with no cut bonds, and the
approximations RESPPC, RESDIM, RCORSD, RITRIM and MODESP.
"""

import itertools

import basis_set_exchange as bse
import numpy as np
from pyscf import gto, mp, scf
from pyscf.scf import jk
from scipy.linalg import block_diag

from nican_fmo.geometry import ANGSTROM_PER_BOHR

RADII = {1: 1.2, 6: 1.5, 7: 1.5, 8: 1.4}


class Plain:
    def __init__(self, system):
        self.system, self.limits = system, system.approximations
        text = bse.get_basis(system.basis, sorted(set(system.numbers.tolist())), fmt="nwchem")
        self.basis = {
            symbol: gto.parse(text, symbol, optimize=True)
            for symbol in (gto.ELEMENTS[number] for number in set(system.numbers.tolist()))
        }
        self.every = range(len(system.fragments))
        self.moles = [self.mole([index]) for index in self.every]
        radii = np.array([RADII[number] for number in system.numbers])
        at = system.positions_angstrom
        scaled = np.linalg.norm(at[:, None] - at, axis=2) / (radii[:, None] + radii)
        atoms = [fragment.atoms for fragment in system.fragments]
        self.distance = np.array([[scaled[np.ix_(a, b)].min() for b in atoms] for a in atoms])
        self.densities, self.charges = [], []

    def mole(self, members):
        system = self.system
        atoms = [atom for member in members for atom in system.fragments[member].atoms]
        return gto.M(
            atom=[
                (int(system.numbers[a]), system.positions_angstrom[a] / ANGSTROM_PER_BOHR)
                for a in atoms
            ],
            charge=sum(system.fragments[member].charge for member in members),
            basis=self.basis,
            unit="bohr",
            cart=system.cartesian,
            verbose=0,
        )

    def potential(self, mole, source, exact):
        other = self.moles[source]
        charges = other.atom_charges() if exact else self.charges[source]
        field = -np.einsum(
            "g,gmn->mn", charges, mole.intor("int1e_grids", grids=other.atom_coords())
        )
        if exact:
            moles, density = (mole, mole, other, other), self.densities[source]
            field += jk.get_jk(moles, density, "ijkl,lk->ij", intor="int2e", aosym="s4")
        return field

    def field(self, mole, members):
        owner = np.repeat(members, [self.moles[member].nao for member in members])
        field = np.zeros((mole.nao, mole.nao))
        for source in self.every if self.densities else ():
            if source not in members:
                near = self.distance[owner, source] <= (self.limits.resppc or np.inf)
                exact = near[:, None] | near if self.limits.modesp else near.any()
                for level in np.unique(exact):
                    field += (exact == level) * self.potential(mole, source, level)
        return field

    def solve(self, members, guess):
        mole = self.mole(members)
        field, solver = self.field(mole, members), scf.RHF(mole)
        core = solver.get_hcore() + field
        solver.get_hcore = lambda *_: core
        solver.run(guess, conv_tol=1e-10, conv_tol_grad=1e-7, chkfile=None)
        return solver, field

    def correlation(self, solver):
        return mp.MP2(solver, frozen=int((solver.mol.atom_charges() > 2).sum())).run().e_corr

    def electrostatic(self, one, other):
        a, b = self.moles[one], self.moles[other]
        on_nuclei = np.einsum(
            "gmn,mn", b.intor("int1e_grids", grids=a.atom_coords()), self.densities[other]
        )
        nuclear = (a + b).energy_nuc() - a.energy_nuc() - b.energy_nuc()
        electrons = np.vdot(self.densities[one], self.potential(a, other, exact=True))
        return electrons - a.atom_charges() @ on_nuclei + nuclear

    def monomers(self):
        """Each fragment's RHF and correlation energies, once their field has settled."""
        old = [None for _ in self.every]
        while True:
            solved = [self.solve([index], old[index]) for index in self.every]
            self.densities = [solver.make_rdm1() for solver, _ in solved]
            self.charges = [solver.mulliken_pop(verbose=0)[1] for solver, _ in solved]
            pairs = zip(old, self.densities, strict=True)
            if old[0] is not None and max(abs(a - b).max() for a, b in pairs) < 1e-7:
                break
            old = self.densities
        mp2 = self.system.method == "mp2"
        return np.array(
            [
                [solver.e_tot - np.vdot(density, field), mp2 and self.correlation(solver)]
                for (solver, field), density in zip(solved, self.densities, strict=True)
            ]
        )

    def energies(self):
        own, limits, order = self.monomers(), self.limits, self.system.order

        def term(members, correlated):
            apart = block_diag(*(self.densities[member] for member in members))
            solver, field = self.solve(members, apart)
            correlated = correlated and self.system.method == "mp2"
            whole = solver.e_tot - np.vdot(apart, field), correlated and self.correlation(solver)
            return (whole - own[list(members)].sum(axis=0)) * [1, correlated]

        pairs, triples = {}, np.zeros(2)
        for pair in itertools.combinations(self.every, 2):
            if self.distance[pair] > (limits.resdim or np.inf):
                pairs[pair] = np.array([self.electrostatic(*pair), 0])
            else:
                pairs[pair] = term(pair, self.distance[pair] <= (limits.rcorsd or np.inf))
        first, second, third, fourth = (limit or np.inf for limit in limits.ritrim)
        for trimer in itertools.combinations(self.every if order == 3 else (), 3):
            sides = list(itertools.combinations(trimer, 2))
            a, b, _ = sorted(self.distance[side] for side in sides)
            if not ((a > first and b > second) or b > third):
                triples += (term(trimer, b <= fourth) - sum(map(pairs.get, sides))) * [
                    1,
                    b <= fourth,
                ]
        totals = np.cumsum([own.sum(axis=0), sum(pairs.values()), triples], axis=0).cumsum(axis=1)
        return {
            f"fmo{n + 1}_{method}": float(totals[n, k])
            for k, method in enumerate(dict.fromkeys(["rhf", self.system.method]))
            for n in range(order)
        }

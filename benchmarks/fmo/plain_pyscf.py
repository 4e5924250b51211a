"""FMO with a PySCF object for each task: the benchmark's baseline, and the tests' second opinion.

It shares only the job's description with the product. It takes the elements in `RADII`, and cuts
only with a table of hybrids over 1s, 2s and 2p, such as STO-3G's.
"""

import itertools

import basis_set_exchange as bse
import numpy as np
from pyscf import gto, mp, scf
from pyscf.scf import jk
from scipy.spatial.transform import Rotation

from nican_fmo.model.geometry import ANGSTROM_PER_BOHR

RADII = {1: 1.2, 2: 1.2, 3: 1.37, 6: 1.5, 7: 1.5, 8: 1.4, 9: 1.35}
EXACT, POPULATIONS, POINTS = range(3)


def attraction(mole, charges, positions):
    return -np.einsum("g,gmn->mn", charges, mole.intor("int1e_grids", grids=positions))


def net_charges(mole, density):
    populations = (density @ mole.intor("int1e_ovlp")).diagonal()
    return mole.atom_charges() - np.add.reduceat(populations, mole.aoslice_by_atom()[:, 2])


class Plain:
    def __init__(self, system):
        self.system, self.limits = system, system.approximations
        numbers = sorted(set(system.numbers.tolist()))
        text = bse.get_basis(system.basis, numbers, fmt="nwchem")
        symbols = [gto.ELEMENTS[number] for number in numbers]
        self.basis = {symbol: gto.parse(text, symbol, optimize=True) for symbol in symbols}
        self.sites = [{a: system.numbers[a] for a in each.atoms} for each in system.fragments]
        for cut in system.cuts:
            self.sites[system.fragment_of[cut.detached]][cut.detached] -= 1
            self.sites[system.fragment_of[cut.attached]][cut.detached] = 1
        self.every = range(len(system.fragments))
        self.moles = [self.mole([index]) for index in self.every]
        radii = np.array([RADII[number] for number in system.numbers])
        at = system.positions_angstrom
        scaled = np.linalg.norm(at[:, None] - at, axis=2) / (radii[:, None] + radii)
        self.distance = np.array(
            [[scaled[np.ix_([*a], [*b])].min() for b in self.sites] for a in self.sites]
        )
        self.solved = []
        """The monomers' solvers."""
        self.densities, self.charges = [], []
        self.pairs = {}
        """Each pair's ES, EX, CT+mix, dispersion and charge transfer."""

    def atoms(self, members):
        return list(dict.fromkeys(atom for member in members for atom in self.sites[member]))

    def mole(self, members):
        system, atoms = self.system, self.atoms(members)
        positions = system.positions_angstrom / ANGSTROM_PER_BOHR
        mole = gto.M(
            atom=[(int(system.numbers[atom]), positions[atom]) for atom in atoms],
            basis=self.basis,
            unit="bohr",
            cart=system.cartesian,
            spin=None,
            verbose=0,
        )
        charges = [sum(self.sites[member].get(atom, 0) for member in members) for atom in atoms]
        mole._atm[:, gto.CHARGE_OF], mole.spin, mole.enuc = charges, 0, None
        mole.nelectron = sum(charges) - sum(system.fragments[member].charge for member in members)
        return mole

    def functions(self, mole, members, atoms):
        """The places of these atoms' functions in an n-mer."""
        spans = dict(zip(self.atoms(members), mole.aoslice_by_atom()[:, 2:], strict=True))
        return np.concatenate([np.arange(*spans[atom]) for atom in atoms])

    def cuts(self, members):
        """Each cut, and whether the n-mer has its detached side and its attached side."""
        for cut in self.system.cuts:
            yield (
                cut,
                *(k in members for k in self.system.fragment_of[[cut.detached, cut.attached]]),
            )

    def projector(self, mole, members):
        projector, at = np.zeros((mole.nao, mole.nao)), self.system.positions_angstrom
        for cut, detached, attached in self.cuts(members):
            if detached != attached:
                rows = self.system.hybrids[:1] if detached else self.system.hybrids[1:]
                turn, _ = Rotation.align_vectors(at[cut.attached] - at[cut.detached], [0, 0, 1])
                rows = np.hstack([rows[:, :2], rows[:, 2:] @ turn.as_matrix().T])
                columns = (
                    rows @ mole.intor("int1e_ovlp")[self.functions(mole, members, [cut.detached])]
                )
                projector += 1e6 * columns.T @ columns
        return projector

    def potential(self, mole, source, level):
        other, density = self.moles[source], self.densities[source]
        if level == POINTS:
            return attraction(mole, self.charges[source], other.atom_coords())
        if level == POPULATIONS:
            overlap = other.intor("int1e_ovlp")
            density = np.diag((density @ overlap).diagonal() / overlap.diagonal())
        moles = mole, mole, other, other
        electrons = jk.get_jk(moles, density, "ijkl,lk->ij", intor="int2e", aosym="s4")
        return electrons + attraction(mole, other.atom_charges(), other.atom_coords())

    def field(self, mole, members):
        bonded = any(detached and attached for _, detached, attached in self.cuts(members))
        field = np.zeros((mole.nao, mole.nao))
        for source in self.every if self.densities else ():
            if source in members:
                continue
            distance = self.distance[members, source].min()
            if self.limits.modesp and not bonded:
                each = self.distance[members, source].repeat([self.moles[m].nao for m in members])
                distance = np.minimum.outer(each, each)
            levels = np.where(distance > (self.limits.respap or np.inf), POPULATIONS, EXACT)
            levels = np.where(distance > (self.limits.resppc or np.inf), POINTS, levels)
            for level in np.unique(levels):
                field += (levels == level) * self.potential(mole, source, level)
        return field

    def solve(self, members, guess):
        mole = self.mole(members)
        field, solver = self.field(mole, members), scf.RHF(mole)
        core = solver.get_hcore() + field + self.projector(mole, members)
        solver.get_hcore = lambda *_: core
        if guess is None and self.system.cuts:
            solver.init_guess = "1e"  # The others go by the nuclear charges.
        solver.run(guess, conv_tol=1e-9, conv_tol_grad=1e-7, chkfile=None)
        assert solver.converged
        return solver, field

    def correlation(self, solver, members):
        atoms = [atom for member in members for atom in self.system.fragments[member].atoms]
        frozen = int((self.system.numbers[atoms] > 2).sum())
        if self.system.method != "mp2" or not frozen < solver.mol.nelectron // 2 < solver.mol.nao:
            return 0.0
        return mp.MP2(solver, frozen=frozen).run().e_corr

    def electrostatic(self, one, other):
        a, b = self.moles[one], self.moles[other]
        distances = np.linalg.norm(a.atom_coords()[:, None] - b.atom_coords(), axis=2)
        nuclear = a.atom_charges() @ (1 / np.where(distances, distances, np.inf)) @ b.atom_charges()
        on_one = np.vdot(self.densities[one], self.potential(a, other, EXACT))
        on_other = np.vdot(self.densities[other], attraction(b, a.atom_charges(), a.atom_coords()))
        return on_one + on_other + nuclear

    def monomers(self):
        """Each fragment's RHF and correlation energies, once their field has settled."""
        old = [None for _ in self.every]
        while True:
            self.solved, fields = zip(*(self.solve([k], old[k]) for k in self.every), strict=True)
            self.densities = [solver.make_rdm1() for solver in self.solved]
            self.charges = [*map(net_charges, self.moles, self.densities)]
            pairs = zip(old, self.densities, strict=True)
            if old[0] is not None and max(abs(a - b).max() for a, b in pairs) < 1e-7:
                break
            old = self.densities
        return np.array(
            [
                [
                    solver.e_tot - np.vdot(self.densities[k], fields[k]),
                    self.correlation(solver, [k]),
                ]
                for k, solver in enumerate(self.solved)
            ]
        )

    def excess(self, members, correlated, own):
        """An n-mer's RHF and MP2 terms. A pair's are decomposed on the way."""
        mole, blocks = self.mole(members), []
        for member in members:
            filled = self.solved[member].mo_coeff[:, self.solved[member].mo_occ > 0]
            blocks.append(np.zeros((mole.nao, filled.shape[1])))
            blocks[-1][self.functions(mole, members, self.sites[member])] = filled
        orbitals, overlap = np.hstack(blocks), mole.intor("int1e_ovlp")
        apart = 2 * orbitals @ orbitals.T
        solver, field = self.solve(members, apart)
        own_rhf, own_mp2 = own[members].sum(axis=0)
        rhf = solver.e_tot - np.vdot(apart, field) - own_rhf
        mp2 = self.correlation(solver, members) - own_mp2 if correlated else 0.0
        if len(members) == 2:
            joined = 2 * orbitals @ np.linalg.solve(orbitals.T @ overlap @ orbitals, orbitals.T)
            unrelaxed = solver.energy_tot(joined, scf.hf.get_hcore(mole)) - own_rhf
            first, second = self.system.fragments[members[0]].atoms, self.sites[members[1]]
            second = self.functions(mole, members, [a for a in second if a not in first])
            transfer = ((solver.make_rdm1() - apart) @ overlap).diagonal()[second].sum()
            es = self.electrostatic(*members)
            self.pairs[tuple(members)] = es, unrelaxed - es, rhf - unrelaxed, mp2, transfer
        return np.array([rhf, mp2])

    def energies(self):
        own, limits, order = self.monomers(), self.limits, self.system.order
        pairs, triples = {}, np.zeros(2)
        for pair in itertools.combinations(self.every, 2):
            if self.distance[pair] > (limits.resdim or np.inf):
                self.pairs[pair] = self.electrostatic(*pair), 0, 0, 0, 0
                pairs[pair] = np.array(self.pairs[pair][:2])
            else:
                correlated = self.distance[pair] <= (limits.rcorsd or np.inf)
                pairs[pair] = self.excess([*pair], correlated, own)
        first, second, third, fourth = limits.ritrim
        for trimer in itertools.combinations(self.every if order == 3 else (), 3):
            sides = list(itertools.combinations(trimer, 2))
            a, b, _ = sorted(self.distance[side] for side in sides)
            if not ((a > (first or np.inf) and b > second) or b > (third or np.inf)):
                correlated = b <= (fourth or np.inf)
                term = self.excess([*trimer], correlated, own) - sum(map(pairs.get, sides))
                triples += term * [1, correlated]
        totals = np.cumsum([own.sum(axis=0), sum(pairs.values()), triples], axis=0).cumsum(axis=1)
        return {
            f"fmo{n + 1}_{method}": float(totals[n, k])
            for k, method in enumerate(dict.fromkeys(["rhf", self.system.method]))
            for n in range(order)
        }

"""How large a problem is, and what it will take. Light to import: `nican plan` uses it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from importlib.util import find_spec

from nican.base.units import MIB, show_bytes
from nican.errors import InputError
from nican.protocol.work import MAX_RANKS, Demand
from nican_tdwp.engine.exchange_kinds import KINDS, SHARED, ExchangeKind
from nican_tdwp.engine.layout import LANES, tiles
from nican_tdwp.engine.problem import Problem
from nican_tdwp.engine.settings import EngineSettings
from nican_tdwp.model.extras import install_command

IDLE_RANK_BYTES = 400 * MIB
"""Python with its libraries at the peak of a first run, which compiles kernels and draws figures.

A later run takes 250 to 310 MiB. About 140 of them are the libraries' files, which ranks share.
"""
GPU_BLOCK_BYTES = 512 * MIB
"""About the most that a card gathers or streams at a time."""
GPU_WORK_BYTES = 6 * GPU_BLOCK_BYTES
"""What a card keeps free for such blocks, or for evaluating the surface."""

_FLOPS_PER_SECOND = 170e9
_SMALLEST_SHARE = 2**15
"""Elements. A core with fewer spends its time meeting the others."""
_WORTH_A_GPU = 2**22
"""Elements. A smaller problem is done before a card has started."""


@dataclass(frozen=True)
class Shape:
    """The numbers of points and functions of one propagation, and the sizes that follow."""

    R: int
    interaction: int
    """The first points of R, which have all of R3's."""
    R3: int
    asymptotic: int
    """The points of R3 beyond the interaction region."""
    spectators: tuple[int, ...]
    angles: dict[str, int]
    """The reactant's internal angles, by name."""
    L_max: int
    k_max: int
    K_values: tuple[int, ...] = (0,)
    reflection: int = 1
    energies: int = 1
    symmetric: bool = False
    L: int = 0
    """The initial L. If `symmetric`, only those of its parity are kept."""
    product_points: int = 0
    """Those of each row on the surfaces at which product states are read."""
    two_diatoms: bool = False
    """Then "beta" counts the projectile's rotations, and k is that of `operators/diatoms.py`."""
    chiral: bool = False
    """Then parity halves nothing, and each of `K_values` is propagated with both signs."""

    @staticmethod
    def of(problem: Problem) -> Shape:
        system = problem.system
        return Shape(
            R=problem.R.size,
            interaction=problem.interaction_points,
            R3=problem.axes["R3"].size,
            asymptotic=problem.asymptotic_R3.size,
            spectators=tuple(problem.axes[name].size for name in system.spectators),
            angles={name: problem.axes[name].size for name in system.angles},
            L_max=problem.L_max,
            k_max=problem.k_max,
            K_values=problem.K_values,
            reflection=problem.reflection,
            energies=len(problem.energies),
            symmetric=problem.symmetric,
            L=problem.L,
            product_points=sum(points.count for points in problem.product_points),
            two_diatoms=problem.projectile is not None,
            chiral=system.is_chiral,
        )

    def excitations(self, K: int) -> range:
        """The n = L - max(K, |k|) that are kept."""
        if self.symmetric:
            return range((self.L - K) % 2, self.L_max + 1, 2)
        return range(self.L_max + 1)

    @property
    def projections(self) -> list[int]:
        """The K that have rows."""
        negative = [-K for K in reversed(self.K_values) if K and self.chiral]
        return [*negative, *self.K_values]

    @property
    def _azimuth_points(self) -> int:
        return 1 if self.chiral else self.angles.get("gamma", 1)

    @property
    def pairs(self) -> int:
        """Points of (gamma, alpha), or functions (k, m)."""
        return (2 * self.k_max + 1) * self._azimuth_points

    @property
    def distinct_pairs(self) -> int:
        """Those at which the potential is needed: a mirror image has the same."""
        return self.pairs if self.chiral else (self.pairs + 1) // 2

    @property
    def other_angles(self) -> int:
        """The points of the internal angles that are no part of a pair."""
        return self.angle_points // self._azimuth_points

    @property
    def angle_points(self) -> int:
        return math.prod(self.angles.values())

    @property
    def rows(self) -> int:
        if self.chiral:
            return len(self.projections) * self.points
        # Of an odd number of pairs, the one that is its own mirror image is even.
        halved = (self.pairs + 1) // 2 if self.reflection == 1 else self.pairs // 2
        counts = (len(self.excitations(K)) * (self.pairs if K else halved) for K in self.K_values)
        return sum(counts) * self.other_angles

    @property
    def nodes(self) -> int:
        """The nodes of beta_Y at which the potential is needed."""
        return self.L_max // 2 + 1 if self.symmetric else self.L_max + 1

    @property
    def points(self) -> int:
        """The angular points at which the potential is needed."""
        return self.nodes * self.distinct_pairs * self.other_angles

    @property
    def spectator_points(self) -> int:
        return math.prod(self.spectators)

    @property
    def radial_points(self) -> int:
        """The points of (R3, R) in both regions."""
        return self.R3 * self.interaction + self.asymptotic * (self.R - self.interaction)

    @property
    def columns(self) -> int:
        """With the empty ones that fill the last tile of each spectator point."""
        return self.spectator_points * tiles(self.radial_points) * LANES

    @property
    def probes(self) -> int:
        """Points of the two flux surfaces in each row: the reactive one's, then the other's."""
        return self.spectator_points * (self.interaction + self.asymptotic)

    @property
    def plain_elements(self) -> int:
        """The wave function's size on the paper's basis: no symmetry, and no added functions."""
        radial = self.spectator_points * self.radial_points
        if self.two_diatoms:
            ks = range(-self.k_max, self.k_max + 1)
            return radial * sum(
                max(0, self.L_max + 1 - abs(k)) * max(0, self.other_angles - abs(K - k))
                for K in self.K_values
                for k in ks
            )
        Ls = [L for K in self.projections for L in range(abs(K), self.L_max + 1)]
        rotors = sum(2 * min(L, self.k_max) + 1 for L in Ls)
        return rotors * self.angle_points * radial

    @property
    def stored(self) -> int:
        """The elements that are propagated."""
        return tiles(self.rows) * LANES * self.columns


def memory(shape: Shape) -> dict[str, int]:
    """The bytes of the arrays that are divided among the ranks."""
    sum_bytes = 8 * tiles(shape.rows) * LANES * shape.energies
    arrays = {
        "wave function": 8 * shape.stored,
        "potential": 4 * shape.points * shape.columns,
        "flux sums": sum_bytes * 2 * shape.probes,
    }
    if shape.product_points:
        arrays["product sums"] = sum_bytes * shape.product_points
    return arrays


def _factored_block(shape: Shape) -> int:
    """The size of the blocks of the spectators' l², once their first angle has been split off."""
    _, *others = shape.angles.values() or [1]
    return math.prod(others)


def _arms(shape: Shape) -> list[int]:
    """For a chiral reactant, the points of each spectator's polar angle and twist together."""
    pairs = (("theta", "gamma"), ("theta3", "gamma3"))
    return [shape.angles[a] * shape.angles[b] for a, b in pairs if a in shape.angles]


def _orbital_block(shape: Shape) -> int:
    """For two diatoms, about how many rows share their j1 and j2."""
    return shape.rows // (len(shape.excitations(0)) * shape.other_angles)


def operator_bytes(shape: Shape) -> int:
    """What each rank needs for its own copy of the operators, while it builds them too."""
    if shape.two_diatoms:  # Each row has its line of a block of l², in a few copies.
        return (600 + 32 * _orbital_block(shape)) * shape.rows + 64 * shape.R**2
    block = shape.angle_points
    if shape.chiral:  # Two factors have a block on one arm for each k, beta and state of the other.
        blocks = 2 * block * max(_arms(shape)) * shape.pairs * max(shape.spectators)
        level = 24 * shape.asymptotic * shape.spectator_points
        return (1000 + level) * shape.rows + 48 * blocks + 64 * shape.R**2
    blocks = block * min(block, 2 * _factored_block(shape)) * (2 * shape.k_max + 1)
    return 600 * shape.rows + 16 * blocks * shape.spectator_points + 64 * shape.R**2


def block_bytes(shape: Shape, kcol: int, exchange: ExchangeKind, threads: int) -> int:
    """The buffers that a rank needs for blocks of `kcol` columns."""
    column_bytes = 8 * tiles(shape.rows) * LANES
    kcol = min(tiles(kcol) * LANES, shape.columns)
    return exchange.buffered_columns(kcol, threads, LANES) * column_bytes


def least_block_bytes(shape: Shape, options: EngineSettings) -> int:
    """The buffers that are planned for. The tuner asks the manager for any more."""
    exchange = KINDS[options.exchange] if options.exchange else SHARED
    return block_bytes(shape, options.kcol or LANES, exchange, 1)


def seconds_per_step(shape: Shape) -> float:
    """A guess for one core of today, from the sizes of the blocks that each element passes."""
    low = (
        shape.asymptotic * shape.R / shape.radial_points
    )  # The part of the columns that spans all of R.
    first_angle = next(iter(shape.angles.values()), 0)
    factored = 2 * _factored_block(shape) + 5 * first_angle
    is_halved = shape.K_values == (0,) and not shape.chiral  # Parity ties k to -k.
    projections = shape.k_max + 1 if is_halved else 2 * shape.k_max + 1
    sizes = {
        "R, in its two halves": (low * shape.R + (1 - low) * shape.interaction) / 2,
        "R3": shape.R3,
        "the spectator radii": sum(shape.spectators),
        "beta_Y": len(shape.excitations(0)),
        "gamma and alpha": shape.pairs / 2,
        "l² of R": len(shape.K_values),
        "l² of R3": projections * shape.angles.get("beta", 1),
        "l² of the spectators": min(shape.angle_points, factored),
    }
    if shape.two_diatoms:
        sizes |= {"l² of R": 2 * _orbital_block(shape), "l² of R3": 0}
    if shape.chiral:
        sizes["l² of the spectators"] = min(shape.angle_points, 3 * sum(_arms(shape))) + 30
    other_flops = 250 + 100 * len(shape.angles)
    return shape.stored * (8 * sum(sizes.values()) + other_flops) / _FLOPS_PER_SECOND


def demand(shape: Shape, steps: int, options: EngineSettings) -> Demand:
    arrays = memory(shape)
    parts = ", ".join(f"{show_bytes(count)} for the {name}" for name, count in arrays.items())
    fits_a_card = not shape.product_points
    required = options.device == "gpu" and fits_a_card
    worth_it = options.device == "auto" and shape.stored >= _WORTH_A_GPU and fits_a_card
    wants_gpu = (required or worth_it) and has_gpu_libraries(required)
    return Demand(
        max_cores=max(1, min(tiles(shape.rows), shape.stored // _SMALLEST_SHARE, MAX_RANKS)),
        threaded=True,
        rank_bytes=IDLE_RANK_BYTES + operator_bytes(shape) + least_block_bytes(shape, options),
        shared_bytes=sum(arrays.values()),
        gpu_bytes=least_gpu_bytes(shape) if wants_gpu else 0,
        needs_gpu=required,
        work_s=min(steps * seconds_per_step(shape), 1e15),
        shrink=f"It takes {parts}. Use fewer points in [tdwp.grid], or fewer energies.",
    )


def has_gpu_libraries(required: bool) -> bool:
    found = all(find_spec(name) for name in ("cupy", "numba_cuda"))
    if required and not found:
        raise InputError(
            'device = "gpu" needs an NVIDIA GPU, CuPy and numba-cuda. Install them with '
            f'`{install_command("gpu")}`, or set device = "cpu".'
        )
    return found


def least_gpu_bytes(shape: Shape) -> int:
    """A card needs room for the operators and for one block of rows or columns."""
    tile = sum(memory(shape).values()) // min(tiles(shape.rows), tiles(shape.columns))
    return GPU_WORK_BYTES + 4 * operator_bytes(shape) + 8 * tile

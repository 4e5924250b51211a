"""The few array operations that a time step is made of.

A program is a list of stages. It acts in place on a complex matrix, along its first index; the
entries of the second index, the lanes, are independent. In the angular step the lanes are the
wave function's columns, and in the radial step its rows. `kernels` runs programs.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nican_tdwp.engine.operators.patterns import coupled_groups

PASS_FLOPS = 25
"""What one more stage costs beyond its arithmetic, in flops an element."""


@dataclass(frozen=True)
class Blocks:
    """One small matrix, applied to many sets of entries."""

    source: np.ndarray
    """[set, input]: the entries that it reads."""
    matrices: np.ndarray
    """[variant, output, input], real or complex."""

    @staticmethod
    def along(index: np.ndarray, axis: int, matrix: np.ndarray) -> Blocks:
        """Apply `matrix` along one axis of an array of entry numbers."""
        return Blocks(np.moveaxis(index, axis, -1).reshape(-1, index.shape[axis]), matrix[None])

    @staticmethod
    def of_sparse(index: np.ndarray, axis: int, matrix: np.ndarray) -> list[Blocks]:
        """As `along`, for each of the groups into which the matrix falls."""
        return [
            Blocks.along(index.take(group, axis), axis, matrix[np.ix_(group, group)])
            for group in coupled_groups(matrix)
        ]


@dataclass(frozen=True)
class Mix:
    """Square matrices on disjoint sets of entries. Other entries stay as they are."""

    blocks: list[Blocks]
    variant: np.ndarray | None = None
    """Which variant of the matrices each lane takes. It is constant over a tile of lanes."""

    def inverse(self) -> Mix:
        """Undo a unitary mix."""
        adjoints = [Blocks(b.source, b.matrices.conj().swapaxes(1, 2)) for b in self.blocks]
        return Mix(adjoints, self.variant)


@dataclass(frozen=True)
class KineticPhase:
    """Multiply by exp(-i sum over terms of rates[term, entry] weights[term, lane])."""

    rates: np.ndarray
    weights: np.ndarray
    """At most two terms."""


@dataclass(frozen=True)
class PotentialPhase:
    """Multiply by exp(-i time potential[points[entry], lane])."""

    points: np.ndarray
    time: float


@dataclass(frozen=True)
class Scale:
    """Multiply some entries by a real factor each."""

    entries: np.ndarray
    factors: np.ndarray


@dataclass(frozen=True)
class Probe:
    """Sample a value and a slope on a surface, and add them to each energy's sums.

    The matrix has those two outputs. Set number i goes to `sums[energy, :, first + i]`, times
    that energy's phase at this time.
    """

    blocks: Blocks
    first: int


Stage = Mix | KineticPhase | PotentialPhase | Scale | Probe


def shortened(program: list[Stage]) -> list[Stage]:
    """The same program, with successive mixes of the very same sets multiplied together."""
    result: list[Stage] = []
    for stage in program:
        last = result[-1] if result else None
        if isinstance(stage, Mix) and isinstance(last, Mix) and _same_sets(last, stage):
            pairs = zip(stage.blocks, last.blocks, strict=True)
            result[-1] = Mix([Blocks(a.source, a.matrices @ b.matrices) for a, b in pairs])
        else:
            result.append(stage)
    return result


def _same_sets(first: Mix, second: Mix) -> bool:
    if first.variant is not None or second.variant is not None:
        return False
    return len(first.blocks) == len(second.blocks) and all(
        np.array_equal(a.source, b.source) for a, b in zip(first.blocks, second.blocks, strict=True)
    )


def flops(program: list[Stage]) -> int:
    """The arithmetic of the matrix products, for one lane."""
    blocks = [block for stage in program if isinstance(stage, Mix) for block in stage.blocks]
    return sum(
        len(block.source) * block.matrices[0].size * (8 if np.iscomplexobj(block.matrices) else 4)
        for block in blocks
    )

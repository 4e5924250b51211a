"""Programs in plain array operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from nican_tdwp.engine.operators.stages import (
    KineticPhase,
    Mix,
    PotentialPhase,
    Probe,
    Scale,
    Stage,
)


def run(
    program: list[Stage], work: Any, potential: Any = None, sums: Any = None, phases: Any = None
) -> None:
    """Run a program on `work[entry, lane]`. Slow, but in any precision: it defines the stages."""
    for stage in program:
        match stage:
            case Mix(blocks, variant):
                for block in blocks:
                    chosen = work[block.source]
                    for number, matrix in enumerate(block.matrices):
                        lanes = slice(None) if variant is None else variant == number
                        chosen[..., lanes] = matrix.astype(work.dtype) @ chosen[..., lanes]
                    work[block.source] = chosen
            case KineticPhase(rates, weights):
                work[: rates.shape[1]] *= np.exp(-1j * rates.T @ weights)
            case PotentialPhase(points, time):
                work[: len(points)] *= np.exp(-1j * time * potential[points])
            case Scale(entries, factors):
                work[entries] *= factors[:, None]
            case Probe(block, first):
                samples = (block.matrices[0] @ work[block.source]).swapaxes(0, 1)
                sums[:, :, first : first + len(block.source)] += np.multiply.outer(phases, samples)

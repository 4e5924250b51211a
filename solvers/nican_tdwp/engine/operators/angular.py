"""The part of a step that acts along a column: the angular kinetic energy and the potential.

The angular kinetic energy is a sum of weights 1 / (2 m r²) times squared angular momenta. It is
cut into factors whose exponentials are exact and cheap. A step applies each factor once, and the
next step applies them in reverse, so that every pair of steps is symmetric in time.
"""

from __future__ import annotations

import numpy as np

from nican_tdwp.engine.operators.chiral_rows import ChiralRows
from nican_tdwp.engine.operators.columns import Columns
from nican_tdwp.engine.operators.diatoms import TwoDiatomRows
from nican_tdwp.engine.operators.parity_rows import ParityRows
from nican_tdwp.engine.operators.rows import Rows
from nican_tdwp.engine.operators.stages import PotentialPhase, Scale, Stage, shortened
from nican_tdwp.engine.problem import Problem
from nican_tdwp.engine.sizes import Shape


def rows_of(problem: Problem, shape: Shape, on_card: bool) -> Rows:
    """The rows that suit the problem's arrangement."""
    if shape.chiral:
        return ChiralRows(problem, shape, on_card)
    kind = TwoDiatomRows if problem.projectile else ParityRows
    return kind(problem, shape, on_card)


def angular_programs(rows: Rows, columns: Columns) -> list[list[Stage]]:
    """The programs that the steps take in turn. They start and end on the grid."""
    step = rows.problem.step
    points = rows.potential_points()
    to_basis = rows.to_basis()
    to_grid = rows.to_grid()
    paper = rows.problem.splitting == "paper"
    factors = rows.factors(columns, step / 2 if paper else step)
    forward, backward = (
        [*to_basis, *shortened([stage for factor in order for stage in factor]), *to_grid]
        for order in (factors, factors[::-1])
    )
    if paper:
        added = rows.added()
        backward.insert(len(to_basis), Scale(added, np.zeros(len(added))))
        programs = [[*forward, PotentialPhase(points, step), *backward]]
    else:
        half = PotentialPhase(points, step / 2)
        orders = [forward, backward] if len(factors) > 1 else [forward]
        programs = [[half, *order, half] for order in orders]
    return [rows.with_turns_joined(program) for program in programs]

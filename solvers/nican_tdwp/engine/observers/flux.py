"""The flux through the reactive surface in R3, and through the non-reactive one in R.

At each energy the flux along a radius r with mass m is

    F(E) = Im sum conj(S) dS/dr / m,

summed over the points of all other coordinates. So the sums hold a value and a slope.
"""

from __future__ import annotations

import numpy as np

from nican_tdwp.coordinates.atoms import takes_Ys_place
from nican_tdwp.engine.kernels import Kernels
from nican_tdwp.engine.layout import LANES, in_tiles
from nican_tdwp.engine.observers.observer import Observer
from nican_tdwp.engine.operators.columns import Columns
from nican_tdwp.engine.operators.rows import Rows
from nican_tdwp.engine.operators.stages import Blocks, Probe, Stage


class FluxObserver(Observer):
    """Its sums are [row tile, energy, value or slope, point, lane]. The reactive surface's points,
    (spectator point, R), come first, and then the other's, (spectator point, function of R3)."""

    name = "flux sums"

    def __init__(self, rows: Rows, columns: Columns) -> None:
        self.rows = rows
        self.columns = columns
        self.problem = columns.problem
        self.shape = columns.shape

    def allocate(self, row_tiles: range, kernels: Kernels) -> None:
        sizes = (len(row_tiles), self.shape.energies, 2, self.shape.probes, LANES)
        self.sums = kernels.zeros(self.name, sizes)
        self._is_exchange = self._exchange_points(row_tiles)

    def _exchange_points(self, row_tiles: range) -> np.ndarray:
        """[row tile, point, lane]: whether the flux there is that of X taking Y's place."""
        problem = self.problem
        shape = self.shape
        R = problem.R.points[: shape.interaction, None]
        by_node = takes_Ys_place(problem.system, R, problem.flux_R3, self.rows.nodes)
        by_node = np.tile(by_node, (shape.spectator_points, 1))
        by_node = np.pad(by_node, ((0, shape.probes - len(by_node)), (0, 0)))
        nodes = in_tiles(self.rows.polar_nodes())[row_tiles.start : row_tiles.stop]
        return np.ascontiguousarray(by_node[:, nodes].swapaxes(0, 1))

    def probes(self, time: float) -> list[Stage]:
        """The stages that sample exp(-i time Trad) psi, while psi is in the functions of R3.

        The flux is a sum over the other coordinates, so their own motion leaves it alone.
        """
        problem = self.problem
        columns = self.columns
        R = problem.R
        R3 = problem.axes["R3"]
        at_R3 = np.array([R3.values(problem.flux_R3), R3.slopes(problem.flux_R3)]) @ R3.states
        at_R = np.array([R.values(problem.flux_R), R.slopes(problem.flux_R)])
        reactive = Blocks.along(columns.inner, 1, at_R3 * np.exp(-1j * time * R3.energies))
        nonreactive = Blocks.along(columns.low, 2, at_R @ columns.free_motion(R, time))
        return [Probe(reactive, 0), Probe(nonreactive, len(reactive.source))]

    def reduce(self, kernels: Kernels) -> dict[str, np.ndarray]:
        mass = self.problem.system.mass
        currents, of_exchange = kernels.currents(self.sums, self._is_exchange)
        reactive_points = self.shape.spectator_points * self.shape.interaction
        reactive = currents[:, :reactive_points].sum(axis=1) / mass("R3")
        nonreactive = currents[:, reactive_points:].sum(axis=1) / mass("R")
        # For a diatom of like atoms, a row stands for both of the ways in which it can lie.
        exchange = reactive / 2 if self.shape.symmetric else of_exchange.sum(axis=1) / mass("R3")
        return {"reactive": reactive, "nonreactive": nonreactive, "exchange": exchange}

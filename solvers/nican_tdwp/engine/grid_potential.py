"""The potential on the grid, less the radial cuts: computed in parallel, and kept between runs."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from platformdirs import user_cache_path

from nican.units import GIB
from nican_tdwp.coordinates import mesh
from nican_tdwp.engine import tilefile
from nican_tdwp.engine.columns import Columns
from nican_tdwp.engine.kernels.arrays import assign, on_host
from nican_tdwp.engine.layout import LANES, runs
from nican_tdwp.engine.rows import Rows
from nican_tdwp.engine.tilefile import Divided

CACHE_BYTES = 20 * GIB
"""Past this, the potentials that were used longest ago are deleted."""
_VERSION = 1
_POINTS_A_CALL = 2**15
"""The surface's temporary arrays then stay in cache."""
_WORTH_CACHING_S = 0.1
_DISK_BYTES_PER_SECOND = 200e6
_SPOT_CHECKS = 64


class GridPotential:
    """Its array is [column tile, (beta_Y, (gamma, alpha), *other angles), lane], in float32."""

    def __init__(self, rows: Rows, columns: Columns) -> None:
        self.problem, self.shape, self.columns = rows.problem, rows.shape, columns
        self.polar = np.arccos(rows.nodes[: self.shape.nodes])
        gammas = len(rows.waves)
        self.alpha = rows.alpha if gammas > 1 else rows.alpha[: self.shape.k_max + 1]
        internal = {"gamma": rows.gamma.points[: (gammas + 1) // 2]} if rows.gamma else {}
        internal |= {name: self.problem.axes[name].points for name in rows.angles}
        spread = np.broadcast_arrays(*mesh(internal).values())
        self.internal = {name: at.ravel() for name, at in zip(internal, spread, strict=True)}
        self.gammas = (gammas + 1) // 2

    def fill(
        self,
        comm: MPI.Comm,
        array: Divided,
        threads: int,
        library: Any,
        progress: Callable[[int, int], None],
    ) -> bool:
        """Collective. `library` is NumPy or CuPy. Returns whether the cache had it."""
        own, path = array.owners[comm.rank], self._cache_path()
        if tilefile.read(comm, path, {"potential": array}) and comm.allreduce(
            self._agrees(array.own, own), MPI.LAND
        ):
            with suppress(OSError):
                os.utime(path)
            return True
        start = time.perf_counter()
        self._compute(array.own, own, threads, library, progress)
        seconds, size = comm.allreduce(time.perf_counter() - start, MPI.MAX), 4 * array.size
        # What is quicker to compute than to write is not worth the disk.
        worth = seconds > _WORTH_CACHING_S + size / _DISK_BYTES_PER_SECOND
        if worth and comm.bcast(comm.rank == 0 and _make_room(path.parent, size)):
            tilefile.write(comm, path, {"potential": array}, {}, {"version": _VERSION})
        return False

    def _compute(
        self,
        values: Any,
        own: range,
        threads: int,
        library: Any,
        progress: Callable[[int, int], None],
    ) -> None:
        on_card = library is not np and self.problem.potential.on_device
        library, points = (library, 2**23) if on_card else (np, _POINTS_A_CALL)
        per_node = self.shape.points // self.shape.nodes

        def compute(piece: slice) -> int:
            tiles = own[piece]
            # With fewer orientations in a call, the reactant's own part would be most of the work.
            longest = max(points // (per_node * LANES * len(tiles)), -(-12 // len(self.alpha)))
            for nodes in runs(self.shape.nodes, longest):
                target = values[piece, nodes.start * per_node : nodes.stop * per_node]
                assign(target, self._evaluate(tiles, nodes, library))
            return piece.stop

        pieces = runs(len(own), points // (self.shape.points * LANES))
        pool = ThreadPoolExecutor(threads)
        try:
            for done in (map if on_card or threads == 1 else pool.map)(compute, pieces):
                progress(done, len(own))
        finally:
            pool.shutdown(cancel_futures=True)

    def _evaluate(self, tiles: range, nodes: slice, library: Any) -> Any:
        """Orientations lie along one axis, and all that the reactant depends on along another."""
        sizes = (len(tiles), self.gammas * self.shape.other_angles, LANES)
        chosen = slice(tiles.start * LANES, tiles.stop * LANES)

        def along_last(values: np.ndarray) -> Any:
            return library.broadcast_to(library.asarray(values), sizes).ravel()

        q = {name: along_last(points[:, None]) for name, points in self.internal.items()}
        for name, points in self.columns.coordinates.items():
            q[name] = along_last(points[chosen].reshape(-1, 1, LANES))
        polar = self.polar[nodes]
        q["beta_Y"] = library.asarray(np.repeat(polar, len(self.alpha))[:, None])
        if self.internal:
            q["alpha"] = library.asarray(np.tile(self.alpha, len(polar))[:, None])
        cuts = along_last(self.columns.cuts[chosen].reshape(-1, 1, LANES))
        values = (self.problem.potential(q) - cuts).astype(np.float32)
        values = values.reshape(len(polar), len(self.alpha), len(tiles), self.gammas, -1)
        pairs = values.transpose(2, 0, 3, 1, 4).reshape(
            len(tiles), len(polar), -1, values.shape[-1]
        )
        return pairs[:, :, : (self.shape.pairs + 1) // 2].reshape(len(tiles), -1, LANES)

    def _agrees(self, values: Any, own: range) -> bool:
        """A surface can change without its key, as when a function reads a file. Try it again."""
        per_node = self.shape.points // self.shape.nodes
        count = min(len(own), max(4, min(_SPOT_CHECKS, 2**16 // (per_node * LANES))))
        for turn, tile in enumerate(np.linspace(0, len(own) - 1, count, dtype=int)):
            node = 7 * turn % self.shape.nodes
            fresh = self._evaluate(own[tile : tile + 1], slice(node, node + 1), np)
            stored = on_host(values[tile, node * per_node : (node + 1) * per_node])
            if not np.allclose(stored, fresh[0], rtol=3e-7, atol=1e-10):
                return False
        return True

    def _cache_path(self) -> Path:
        digest = hashlib.sha256(f"{_VERSION} {self.problem.potential.key}".encode())
        digest.update(repr((self.problem.system.masses, self.shape.points)).encode())
        grids = [self.polar, self.alpha, *self.internal.values(), self.columns.cuts]
        for values in [*grids, *self.columns.coordinates.values()]:
            # The last digits of an eigenvalue depend on the number of threads.
            digest.update(f"{len(values)}".encode() + (values.round(9) + 0.0).tobytes())
        return user_cache_path("nican") / "potentials" / f"{digest.hexdigest()[:32]}.h5"


def _make_room(folder: Path, size: int) -> bool:
    """Delete the oldest potentials until this one fits. It never takes the disk's last half."""
    if size > CACHE_BYTES:
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
        files = [(file.stat(), file) for file in folder.iterdir()]
        total = size
        for status, file in sorted(files, key=lambda pair: -pair[0].st_mtime):
            total += status.st_size
            if total > CACHE_BYTES:
                file.unlink()
        return shutil.disk_usage(folder).free > 2 * size
    except OSError:
        return False

"""HDF5 files of arrays that are divided among ranks along their first axis.

Only rank 0 opens the file, and the others' tiles pass through it in pieces. So the nodes need no
common file system, HDF5 needs no MPI, and any number of ranks can read what any other wrote.
"""

from __future__ import annotations

import errno
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from nican.base.files import replacing
from nican.base.units import MIB
from nican_tdwp.engine.kernels.arrays import assign, on_host
from nican_tdwp.engine.layout import runs

_PIECE_BYTES = 4 * MIB
_TAG = 3

Attributes = Mapping[str, str | int | float]
Groups = Mapping[str, Mapping[str, np.ndarray]]
"""Small arrays, which every rank holds whole."""


@dataclass(frozen=True)
class Divided:
    own: Any
    owners: Sequence[range]
    """Each rank's run of the first axis."""

    @property
    def size(self) -> int:
        """Its elements on all ranks."""
        return math.prod(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.owners[-1].stop, *self.own.shape[1:])

    def pieces(self, comm: MPI.Comm) -> Iterator[tuple[int, slice, slice]]:
        """The pieces that this rank handles: their owner, their place there and in the whole."""
        tile_bytes = self.own.itemsize * math.prod(self.own.shape[1:])
        for rank, run in enumerate(self.owners):
            if comm.rank in (0, rank):
                for piece in runs(len(run), _PIECE_BYTES // max(tile_bytes, 1)):
                    yield rank, piece, slice(run.start + piece.start, run.start + piece.stop)

    def blank(self, piece: slice) -> np.ndarray:
        return np.empty((piece.stop - piece.start, *self.own.shape[1:]), self.own.dtype)


def write(
    comm: MPI.Comm,
    path: Path,
    arrays: Mapping[str, Divided],
    groups: Groups,
    attributes: Attributes,
) -> str | None:
    """Replace the file, or leave it as it was and say why. Collective."""
    pieces = _collected(comm, arrays)
    failure = None
    if comm.rank == 0:
        try:
            _write(path, arrays, pieces, groups, attributes)
        except OSError as error:
            failure = os.strerror(error.errno) if error.errno else str(error)
    for _ in pieces:  # The other ranks send theirs here, and after a failure rank 0 drops them.
        pass
    return comm.bcast(failure)


def _collected(
    comm: MPI.Comm, arrays: Mapping[str, Divided]
) -> Iterator[tuple[str, slice, np.ndarray]]:
    for name, array in arrays.items():
        for rank, piece, place in array.pieces(comm):
            values = on_host(array.own[piece]) if rank == comm.rank else array.blank(piece)
            if comm.rank != 0:
                comm.Ssend(values, 0, _TAG)
            elif rank != 0:
                comm.Recv(values, rank, _TAG)
            yield name, place, values


def _write(
    path: Path,
    arrays: Mapping[str, Divided],
    pieces: Iterator[tuple[str, slice, np.ndarray]],
    groups: Groups,
    attributes: Attributes,
) -> None:
    import h5py

    for leftover in path.parent.glob(f".{path.name}.*"):  # Of a run that was killed as it wrote.
        with suppress(OSError):
            leftover.unlink()
    with replacing(path) as scratch:
        size = sum(array.size * array.own.itemsize for array in arrays.values())
        if shutil.disk_usage(path.parent).free < size + MIB:
            raise OSError(errno.ENOSPC, "")
        # HDF5 does not recover from a failed write, so Python's file object does the writing.
        with scratch.open("w+b") as raw, h5py.File(raw, "w") as file:
            file.attrs.update(attributes)
            for group, small in groups.items():
                file.create_group(group).update(small)
            for name, array in arrays.items():
                file.create_dataset(name, array.shape, array.own.dtype)
            for name, place, values in pieces:
                file[name][place] = values


def read_small(comm: MPI.Comm, path: Path) -> tuple[dict[str, Any], Groups]:
    """The attributes and the groups. Collective: an OSError is raised on every rank."""
    found: Any = None
    if comm.rank == 0:
        try:
            found = _read_small(path)
        except OSError as error:
            found = error
    found = comm.bcast(found)
    if isinstance(found, OSError):
        raise found
    return found


def _read_small(path: Path) -> tuple[dict[str, Any], Groups]:
    path.stat()  # A fresh run finds no file, and is spared the import.
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            return dict(file.attrs), {
                name: {
                    key: item[()] for key, item in group.items() if isinstance(item, h5py.Dataset)
                }
                for name, group in file.items()
                if isinstance(group, h5py.Group)
            }
    except (KeyError, RuntimeError, ValueError) as error:  # HDF5's words for other damage.
        raise OSError(str(error)) from None


def read(comm: MPI.Comm, path: Path, arrays: Mapping[str, Divided]) -> bool:
    """Fill the arrays, if the file has them all in these shapes. Collective."""
    file = None
    if comm.rank == 0 and path.exists():
        import h5py

        with suppress(OSError):
            file = h5py.File(path, "r", locking=False)
    try:
        whole = file is not None and all(
            name in file and file[name].shape == array.shape for name, array in arrays.items()
        )
        if not comm.bcast(whole):
            return False
        for name, array in arrays.items():
            for rank, piece, place in array.pieces(comm):
                values = array.blank(piece) if file is None else file[name][place]
                if comm.rank != 0:
                    comm.Recv(values, 0, _TAG)
                elif rank != 0:
                    comm.Send(values, rank, _TAG)
                if rank == comm.rank:
                    assign(array.own[piece], values)
        return True
    finally:
        if file is not None:
            file.close()

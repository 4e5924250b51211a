"""The pipelined exchanges, after Zhou, Lu, Zhang and Zhang, J. Chem. Phys. 160, 202502 (2024).

In each round of the angular step a rank works on one block of its columns. The other ranks lend it
their rows of that block, and get them back. Meanwhile the next block is on its way in, and the
last one on its way back. A block is worked on in the boxes in which it came, and leaves in them.

The radial step needs the last block back, and the next step's first block needs the radial step.
So those two travel in slabs of rows: while one slab takes its radial step, the next comes back and
the one before leaves again. The wave function is whole between steps, as what is lent is a copy.

Rows that lie on the rank's own node are used in place, unless there is no other node: messages
were then asked for by name.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from nican_tdwp.engine.exchange.forms import Form, Parcel
from nican_tdwp.engine.exchange.links import Link, OneSidedLink, Transfer, TwoSidedLink
from nican_tdwp.engine.exchange.sweep import AngularWork, Exchange, RadialWork, columns_of
from nican_tdwp.engine.exchange.wave_function import WaveFunction
from nican_tdwp.engine.exchange_kinds import ONE_SIDED, SLABS, SLOTS, TWO_SIDED
from nican_tdwp.engine.layout import LINE_BYTES

_Starts = dict[tuple[int, int], list[int]]
"""By the rank that holds some rows and the rank that works on them: their box in each slot."""


@dataclass(frozen=True)
class _Slab:
    """A part of every rank's rows, when those are cut into these `shares`."""

    number: int
    shares: tuple[int, ...]

    def of(self, row_tiles: int) -> slice:
        before = sum(self.shares[: self.number])
        ends = (before, before + self.shares[self.number])
        return slice(*(row_tiles * end // sum(self.shares) for end in ends))


_ALL_ROWS = _Slab(0, (1,))


@dataclass
class _Round:
    """The transfers of one block of each rank, with an entry for each slab."""

    turn: int
    slot: int
    """Which set of boxes it uses."""
    lent: list[Transfer] = field(default_factory=list)
    fetched: list[Transfer] = field(default_factory=list)
    given_back: list[Transfer] = field(default_factory=list)
    returned: list[Transfer] = field(default_factory=list)


class Pipeline(Exchange):
    link_type: ClassVar[type[Link]]

    def __init__(self, state: WaveFunction, kcol: int, bits: int) -> None:
        super().__init__(state, kcol, bits)
        rank = self.comm.rank
        self.blocks = self.layout.blocks(kcol)
        self.turns = len(self.blocks[rank])
        # Each rank starts with its successor, so that no rank is everyone's first.
        ring = np.roll(np.arange(self.comm.size), -rank).tolist()
        self.near = {rank: state.own} if state.is_all_shared else state.reachable
        self.remote = [peer for peer in ring if peer not in self.near]
        self.form = Form(bits, state.kernels, self.layout.elements)
        self._box_starts, box_bytes = self._lay_out_boxes()
        self._far_starts = self._twins()
        self.link = self.link_type(state, box_bytes)
        self._rounds = [_Round(0, slot) for slot in range(SLOTS)]
        """The latest in each slot."""
        self._opened = 0
        self._sent_bytes = 0
        self._first: _Round | None = None
        """The next step's first round, once it is on its way."""

    def _lay_out_boxes(self) -> tuple[_Starts, int]:
        """Returns where each box starts, and the bytes of them all."""
        rank = self.comm.rank
        starts = {}
        end = 0
        for peer in self.remote:
            for holder, worker in ((rank, peer), (peer, rank)):
                widest = max(map(len, self.blocks[worker]))
                size = len(self.layout.rows[holder]) * widest * self.form.square_bytes
                size += -size % LINE_BYTES
                starts[holder, worker] = [end + slot * size for slot in range(SLOTS)]
                end += SLOTS * size
        return starts, end

    def _twins(self) -> _Starts:
        """Where each box starts at the other end. Collective."""
        rank = self.comm.rank
        for_each: list[_Starts] = [{} for _ in range(self.comm.size)]
        for peer in self.remote:
            for_each[peer] = {pair: self._box_starts[pair] for pair in ((rank, peer), (peer, rank))}
        from_each = self.comm.alltoall(for_each)
        return {pair: starts for told in from_each for pair, starts in told.items()}

    @property
    def gathered(self) -> int | None:
        return None

    def close(self) -> None:
        self.link.close()

    def step(self, angular: AngularWork, radial: RadialWork) -> int:
        self._sent_bytes = 0
        rounds = [self._first or self._lend_whole(0)]
        for turn in range(self.turns):
            if turn + 1 < self.turns:
                rounds.append(self._lend_whole(turn + 1))
            if turn == 0:
                self._meet()
            self._work_on(rounds[turn], angular)
            if turn > 0:
                self._take_back(rounds[turn - 1], 0)
        self._meet()
        self._first = self._open(0)
        for slab in _slabs(is_beside_radial_step=True):
            self._take_back(rounds[-1], slab.number)
            radial(slab.of(len(self.state.own)), self.link.poll)
            self._lend(self._first, slab)
        self.link.poll()
        return self._sent_bytes

    def _meet(self) -> None:
        if len(self.near) > 1:
            self.link.poll()  # What is queued must not wait for the neighbours.
            self.state.meet()

    def _open(self, turn: int) -> _Round:
        """Begin a round in the next slot, and await the other ranks' rows of this rank's block."""
        slot = self._opened % SLOTS
        self._opened += 1
        self.link.wait(self._rounds[slot].given_back)
        opened = self._rounds[slot] = _Round(turn, slot)
        for slab in _slabs(turn == 0):
            parcels = self._borrowed(opened, slab)
            opened.fetched.append(self.link.receive(parcels, _tag(opened, slab, is_back=False)))
        return opened

    def _lend_whole(self, turn: int) -> _Round:
        opened = self._open(turn)
        for slab in _slabs(turn == 0):
            self._lend(opened, slab)
        return opened

    def _lend(self, this: _Round, slab: _Slab) -> None:
        this.lent.append(self._send(self._owned(this, slab), _tag(this, slab, is_back=False)))

    def _work_on(self, this: _Round, angular: AngularWork) -> None:
        self.link.wait(this.lent + this.fetched)
        slabs = _slabs(this.turn == self.turns - 1)
        for slab in slabs:
            parcels = self._owned(this, slab)
            this.returned.append(self.link.receive(parcels, _tag(this, slab, is_back=True)))
        for transfer in this.fetched:
            self.form.unpack(transfer.parcels, transfer.sizes)
        block = self.blocks[self.comm.rank][this.turn]
        parts = {rank: columns_of(rows, block) for rank, rows in self.near.items()}
        parts |= {rank: self._gathered_rows(rank, this) for rank in self.remote}
        angular([parts[rank] for rank in sorted(parts)], block, self.link.poll)
        for slab in slabs:
            parcels = self._borrowed(this, slab)
            this.given_back.append(self._send(parcels, _tag(this, slab, is_back=True)))
            if len(slabs) > 1:  # No work hides the first of them, so each leaves at once.
                self.link.poll()

    def _take_back(self, this: _Round, slab_number: int) -> None:
        transfer = this.returned[slab_number]
        self.link.wait([transfer])
        self.form.unpack(transfer.parcels, transfer.sizes)

    def _send(self, parcels: list[Parcel], tag: int) -> Transfer:
        sizes = self.form.pack(parcels)
        self._sent_bytes += sum(sizes)
        return self.link.send(parcels, sizes, tag)

    def _owned(self, this: _Round, slab: _Slab) -> list[Parcel]:
        """This rank's rows of the others' blocks."""
        rows = self.state.own[slab.of(len(self.state.own))]
        parcels = []
        for peer in self.remote:
            values = columns_of(rows, self.blocks[peer][this.turn])
            parcels.append(self._parcel(self.comm.rank, peer, this, slab, values))
        return [parcel for parcel in parcels if len(parcel.box)]

    def _borrowed(self, this: _Round, slab: _Slab) -> list[Parcel]:
        """The others' rows of this rank's block."""
        parcels = [self._parcel(peer, self.comm.rank, this, slab, None) for peer in self.remote]
        return [parcel for parcel in parcels if len(parcel.box)]

    def _parcel(self, holder: int, worker: int, this: _Round, slab: _Slab, values: Any) -> Parcel:
        rows = slab.of(len(self.layout.rows[holder]))
        tile_bytes = len(self.blocks[worker][this.turn]) * self.form.square_bytes
        start = self._box_starts[holder, worker][this.slot] + rows.start * tile_bytes
        far_start = self._far_starts[holder, worker][this.slot] + rows.start * tile_bytes
        box = self.link.boxes[start : start + (rows.stop - rows.start) * tile_bytes]
        peer = worker if holder == self.comm.rank else holder
        return Parcel(peer, values, box, far_start)

    def _gathered_rows(self, holder: int, this: _Round) -> np.ndarray:
        """Another rank's rows of this rank's block."""
        rank = self.comm.rank
        block = self.blocks[rank][this.turn]
        box = self._parcel(holder, rank, this, _ALL_ROWS, None).box
        return self.form.as_part(box, len(self.layout.rows[holder]), len(block))


def _slabs(is_beside_radial_step: bool) -> list[_Slab]:
    if is_beside_radial_step:
        return [_Slab(number, SLABS) for number in range(len(SLABS))]
    return [_ALL_ROWS]


def _tag(this: _Round, slab: _Slab, is_back: bool) -> int:
    number = 2 * (this.slot * len(SLABS) + slab.number)
    return number + 1 if is_back else number


class TwoSided(Pipeline):
    kind = TWO_SIDED
    link_type = TwoSidedLink


class OneSided(Pipeline):
    """A box is free when it is filled: a holder lends from a slot only once it has that slot's
    last block back, and a worker gives back only what it has been lent."""

    kind = ONE_SIDED
    link_type = OneSidedLink

"""What each exchange needs, and the buffers that it holds. Planning reads this without MPI."""

from __future__ import annotations

from dataclasses import dataclass

SCALE_BYTES = 4
SQUARE_BYTES = {bits: SCALE_BYTES + 16 * bits for bits in (16, 20, 24)} | {32: 16 * 32}
"""Those of 8 rows of 8 columns in a message, by the bits of a real number."""
ROUNDED_BITS = (16, 20, 24)

SLOTS = 3
"""One block arrives, one is worked on and one leaves."""
SLABS = (1, 4, 6, 4, 1)
"""The shares of the rows in which the blocks before and after the radial step travel.

No work hides the first on its way back, nor the last on its way out, so those are thin.
"""


@dataclass(frozen=True)
class ExchangeKind:
    name: str
    """As `parallel.exchange` gives it."""
    blocks: int
    """How many blocks of columns a rank holds for messages."""
    needs_shared_memory: bool
    """Every rank must reach every other's rows where they lie."""
    joins_cards: bool
    """It works between ranks whose rows lie on GPUs."""

    def can_join(self, all_share: bool, on_cards: bool) -> bool:
        return (all_share or not self.needs_shared_memory) and (self.joins_cards or not on_cards)

    def buffered_columns(self, kcol: int, threads: int, tile: int) -> int:
        """The columns, with all their rows, that a rank holds beside its own rows.

        Each thread gathers what it works on: a whole block from shared memory, or else one `tile`.
        """
        gathered = kcol if self.needs_shared_memory else tile
        return threads * gathered + self.blocks * kcol


SHARED = ExchangeKind("shared", blocks=0, needs_shared_memory=True, joins_cards=False)
# A slot has a rank's own block, and its rows of the others' blocks. In fewer bits they need less.
TWO_SIDED = ExchangeKind("two-sided", blocks=2 * SLOTS, needs_shared_memory=False, joins_cards=True)
ONE_SIDED = ExchangeKind(
    "one-sided", blocks=2 * SLOTS, needs_shared_memory=False, joins_cards=False
)

KINDS = {kind.name: kind for kind in (SHARED, TWO_SIDED, ONE_SIDED)}
"""The usual best comes first."""

"""What the manager's tuner may choose among: the exchange, the columns in a block, and the bits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import astuple, replace
from itertools import product

from nican.errors import InputError
from nican.protocol.work import Candidate, Slot
from nican_tdwp.engine import sizes
from nican_tdwp.engine.exchange_kinds import KINDS, SHARED, ExchangeKind
from nican_tdwp.engine.layout import LANES, tiles
from nican_tdwp.engine.settings import EngineSettings
from nican_tdwp.engine.sizes import Shape
from nican_tdwp.model.digest import digest

_CACHED_BLOCK_BYTES = 2**18
_MESSAGE_BLOCK_BYTES = 2**21
"""For each thread."""


def exchanges(
    wanted: str | None, ranks: int, all_share: bool, on_cards: bool
) -> list[ExchangeKind]:
    """Those worth trying. `all_share` says that every rank can reach every other's memory."""
    if ranks == 1:
        return [SHARED]
    possible = [kind for kind in KINDS.values() if kind.can_join(all_share, on_cards)]
    if wanted is None:
        return [SHARED] if SHARED in possible else possible
    if KINDS[wanted] in possible:
        return [KINDS[wanted]]
    fault = "does not work between GPUs" if on_cards else "needs one node with room in /dev/shm"
    others = " or ".join(f'"{kind.name}"' for kind in possible)
    raise InputError(f'The exchange "{wanted}" {fault}. Leave it out, or choose {others}.')


def node_count(slots: Sequence[Slot]) -> int:
    return len({slot.node for slot in slots})


def situation(shape: Shape, slots: Sequence[Slot], on_cards: bool) -> str:
    """The name under which the manager remembers the best choice."""
    nodes = node_count(slots)
    threads = max(slot.threads for slot in slots)
    details = digest(astuple(replace(shape, L=0)), len(slots), nodes, threads, on_cards)
    return f"tdwp {shape.rows} x {shape.columns} {details[:8]}"


def candidates(
    shape: Shape,
    options: EngineSettings,
    exchanges: Sequence[ExchangeKind] = (SHARED,),
    ranks: int = 1,
    threads: int = 1,
    on_cards: bool = False,
    nodes: int = 1,
) -> list[Candidate]:
    """The settings worth trying, likeliest first."""
    shared = SHARED in exchanges
    widths = _widths(shape, shared, on_cards, threads)
    if options.kcol:
        widths = [tiles(options.kcol) * LANES]
    # Within a node, a message is as quick as packing it would be.
    tuned_bits = [32] if nodes == 1 else sorted({options.fewest_bits, 32})
    forms = [32] if shared or on_cards else [options.bits] if options.bits else tuned_bits
    # Buffers stay within a tenth of what `nican plan` said a rank would hold.
    budget = (sizes.IDLE_RANK_BYTES + sum(sizes.memory(shape).values()) // ranks) // 10
    planned = sizes.least_block_bytes(shape, options)
    found = []
    for kcol in dict.fromkeys(min(width, shape.columns) for width in widths):
        for bits, exchange in product(forms, exchanges):
            size = sizes.block_bytes(shape, kcol, exchange, 0 if on_cards else threads)
            # With less than a tile for each thread, some would be idle.
            is_least = kcol <= max(min(widths), 0 if shared else threads * LANES)
            if size <= budget or is_least or on_cards:
                choice: dict[str, int | str] = {"kcol": kcol, "exchange": exchange.name}
                if not shared:
                    choice["bits"] = bits
                found.append(Candidate(choice=choice, rank_bytes=max(0, size - planned)))
    return found


def _widths(shape: Shape, shared: bool, on_cards: bool, threads: int) -> list[int]:
    """In shared memory a block is worked on where it is gathered, so it should stay in cache.

    Messages cost less when they are long, but leave fewer rounds in which to hide them. A block
    has as many tiles for each thread, or one tile for each but a thread that then only polls.
    """

    def columns_in(block_bytes: int, least: int, most: int) -> int:
        columns = min(max(block_bytes // (8 * shape.rows), least), most)
        return 2 ** round(math.log2(columns))

    if on_cards:
        likely = columns_in(sizes.GPU_BLOCK_BYTES, 64, 2**16)
        return [likely, likely // 2, likely // 4]
    if shared:
        likely = columns_in(_CACHED_BLOCK_BYTES, 2 * LANES, 512)
        return [likely, likely // 2, 2 * likely, LANES]
    likely = columns_in(_MESSAGE_BLOCK_BYTES, LANES, 64)
    each = [likely, likely // 2, 2 * likely, 4 * likely, LANES]
    widths = [threads * columns for columns in each if columns >= LANES]
    return [*widths, max(threads - 1, 1) * LANES, LANES]

"""The interface of the exchanges, and the one that has nothing to send."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from nican_tdwp.engine.exchange.wave_function import WaveFunction
from nican_tdwp.engine.exchange_kinds import SHARED, ExchangeKind
from nican_tdwp.engine.layout import LANES

Work = Callable[[list[Any], range, Callable[[], object] | None], None]
"""Given each rank's rows of some column tiles, those tiles, and what to call now and then."""


class Exchange:
    """With every rank's rows in reach, the work is done where they lie."""

    kind: ClassVar[ExchangeKind] = SHARED

    def __init__(self, state: WaveFunction, kcol: int) -> None:
        self.state = state
        self.layout = state.layout
        self.comm = state.comm
        self.kcol = kcol

    @property
    def gathered(self) -> int | None:
        """How many columns the work should take up at a time, or None if that is up to it."""
        return self.kcol

    def sweep(self, work: Work) -> None:
        """Have each column worked on once, by the rank that owns it. Collective."""
        own = self.layout.columns[self.comm.rank]
        self.state.meet()
        work([columns_of(rows, own) for rows in self.state.reachable.values()], own, None)
        self.state.meet()

    def close(self) -> None:
        """Collective."""


def columns_of(rows: Any, tiles: range) -> Any:
    return rows[:, tiles.start * LANES : tiles.stop * LANES]

"""Bringing all rows of a block of columns to the rank that works on it, and taking them back."""

from __future__ import annotations

from nican_tdwp.engine.exchange.messages import OneSided, TwoSided
from nican_tdwp.engine.exchange.sweep import Exchange
from nican_tdwp.engine.exchange.wave_function import WaveFunction

EXCHANGES: dict[str, type[Exchange]] = {
    exchange.kind.name: exchange for exchange in (Exchange, TwoSided, OneSided)
}

__all__ = ["EXCHANGES", "Exchange", "WaveFunction"]

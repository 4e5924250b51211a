"""A program as passes for a GPU, each of which reads and writes the card's memory once.

Successive stages often stay within small groups of entries. A pass takes as many stages as that
allows. Its groups are packed into bundles; a block of threads loads one bundle into shared
memory, runs the stages there, and stores it. Each product writes to a second buffer, in the order
in which the next one reads, so only its outputs need an index. This module needs no GPU.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nican_tdwp.engine.kernels.encoding import (
    KINETIC_PHASE,
    POTENTIAL_PHASE,
    REAL,
    SCALE,
    PackedArrays,
)
from nican_tdwp.engine.layout import LANES
from nican_tdwp.engine.operators.stages import (
    Blocks,
    KineticPhase,
    Mix,
    PotentialPhase,
    Probe,
    Scale,
    Stage,
)

PANEL = 8
"""The real numbers in a column of a panel: eight real rows, or four complex ones."""
ITEM = 4 + PANEL
"""An item is one panel times one set. It lists the set's first slot, its size (negated if the
matrix is complex), where the panel starts, the length of a variant, and each row's slot or -1."""
_LARGEST_FUSED = 200
_BUNDLE = 128


class Pass(NamedTuple):
    table: np.ndarray
    """For each stage: its kind (any product is REAL) and where its integers, its numbers and, for
    a product, its bundles' first items and its tiles' variants (-1 for none) start."""
    bounds: np.ndarray
    """Where each bundle starts in `loaded`, `stored` and the other stages' lists."""
    loaded: np.ndarray
    """The entry that each slot holds at first."""
    stored: np.ndarray
    integers: np.ndarray
    numbers: np.ndarray
    slots: int
    """Of the largest bundle."""
    items: int
    """The most that a product has in one bundle, as a rule."""
    buffers: int


def in_passes(program: list[Stage], entries: int) -> list[Pass | Probe]:
    found: list[Pass | Probe] = []
    for stages, groups in fused(program, entries):
        found.append(stages[0] if isinstance(stages[0], Probe) else _encoded(stages, groups))
    return found


def fused(program: list[Stage], entries: int) -> Iterator[tuple[list[Stage], np.ndarray]]:
    """Runs of stages, with a number for each entry's group."""
    apart = np.arange(entries)
    stages: list[Stage] = []
    groups = apart
    for stage in program:
        joined = _joined(groups, stage) if isinstance(stage, Mix) else groups
        grows = np.bincount(joined).max() > max(_LARGEST_FUSED, np.bincount(groups).max())
        if isinstance(stage, Probe) or (grows and groups is not apart):
            if stages:
                yield stages, groups
            stages = []
            groups = apart
            if isinstance(stage, Probe):
                yield [stage], apart
                continue
            joined = _joined(apart, stage) if isinstance(stage, Mix) else apart
        stages = [*stages, stage]
        groups = joined
    if stages:
        yield stages, groups


def _joined(groups: np.ndarray, mix: Mix) -> np.ndarray:
    leaders = np.arange(len(groups))
    for block in mix.blocks:
        leaders[block.source] = block.source[:, :1]
    links = coo_array((np.ones(len(groups)), (groups, groups[leaders])), (len(groups),) * 2)
    return connected_components(links, directed=False)[1][groups]


def _bundles(groups: np.ndarray, mixes: list[Mix]) -> np.ndarray:
    """Each entry's bundle. Groups with the same largest matrix come together, for the cache."""
    matrix = np.zeros(groups.max() + 1, int)
    for mix in sorted(mixes, key=lambda mix: mix.blocks[0].source.shape[1])[-1:]:
        for number, block in enumerate(mix.blocks):
            matrix[groups[block.source[:, 0]]] = number
    sizes = np.bincount(groups)
    bundle = np.zeros(len(matrix), int)
    count = 0
    held = 0
    room = max(_BUNDLE, sizes.max())
    for group in np.argsort(matrix, kind="stable").tolist():
        if held + sizes[group] > room:
            count = count + 1
            held = 0
        bundle[group] = count
        held = held + sizes[group]
    return bundle[groups]


def _encoded(stages: list[Stage], groups: np.ndarray) -> Pass:
    mixes = [_completed(stage, len(groups)) for stage in stages if isinstance(stage, Mix)]
    bundle = _bundles(groups, mixes)
    bounds = np.concatenate([[0], np.cumsum(np.bincount(bundle))])
    sequences = [np.concatenate([b.source.ravel() for b in mix.blocks]) for mix in mixes]
    orders = [s[np.argsort(bundle[s], kind="stable")] for s in [*sequences, np.arange(len(bundle))]]
    slots = [np.argsort(order) - bounds[bundle] for order in orders]
    ends_in_product = isinstance(stages[-1], Mix)
    if ends_in_product:  # It then writes straight to the card's memory.
        slots[-1] = np.arange(len(bundle))
    integers = PackedArrays(np.int32)
    numbers = PackedArrays(np.float32)
    table = []
    done = 0
    busiest = 1
    for stage in stages:
        order = orders[done]
        match stage:
            case Mix(_, variant):
                items, owners = _items(mixes[done], bundle, slots[done], slots[done + 1], numbers)
                counts = np.bincount(owners)
                listed = -1 if variant is None else integers.add(variant[::LANES])
                firsts = integers.add(np.concatenate([[0], np.cumsum(counts)]))
                table.append((REAL, integers.add(items), 0, firsts, listed))
                done = done + 1
                busiest = max(busiest, int(np.median(counts)))
            case KineticPhase(rates, weights):
                padded = np.zeros((2, len(order)))
                padded[: len(rates), : rates.shape[1]] = rates / -np.pi
                weights = np.pad(weights, ((0, 2 - len(weights)), (0, 0))).T
                table.append((KINETIC_PHASE, 0, numbers.add(padded.T[order], weights), 0, 0))
            case PotentialPhase(points, time):
                padded = np.pad(points, (0, len(order) - len(points)))
                places = integers.add(padded[order]), numbers.add(np.array(time / -np.pi))
                table.append((POTENTIAL_PHASE, *places, 0, 0))
            case Scale(scaled, factors):
                every = np.ones(len(order))
                every[scaled] = factors
                table.append((SCALE, 0, numbers.add(every[order]), 0, 0))
    buffered_products = mixes[:-1] if ends_in_product else mixes
    largest = int(np.diff(bounds).max())
    return Pass(
        table=np.array(table, np.int32),
        bounds=bounds.astype(np.int32),
        loaded=orders[0].astype(np.int32),
        stored=orders[-1].astype(np.int32),
        integers=integers.joined(),
        numbers=numbers.joined(),
        slots=largest,
        items=busiest,
        buffers=2 if buffered_products else 1,
    )


def _completed(mix: Mix, entries: int) -> Mix:
    """The entries that it leaves alone must still be copied to the other buffer."""
    alone = np.ones(entries, bool)
    for block in mix.blocks:
        alone[block.source] = False
    copies = Blocks(np.flatnonzero(alone)[:, None], np.ones((1, 1, 1)))
    return Mix([*mix.blocks, copies], mix.variant)


def _items(
    mix: Mix, bundle: np.ndarray, before: np.ndarray, after: np.ndarray, numbers: PackedArrays
) -> tuple[np.ndarray, np.ndarray]:
    """[item, ITEM] in the order of the bundles, and each one's bundle."""
    lists = []
    owners = []
    for block in mix.blocks:
        (sets, size) = block.source.shape
        variants = len(block.matrices)
        is_complex = np.iscomplexobj(block.matrices)
        height = PANEL // 2 if is_complex else PANEL
        extra = -size % height
        matrices = np.pad(block.matrices, ((0, 0), (0, extra), (0, 0))).swapaxes(1, 2)
        columns = np.ascontiguousarray(matrices, "c8" if is_complex else "f4").view("f4")
        items = np.full((sets, (size + extra) // height, ITEM), -1)
        items[..., 0] = before[block.source[:, :1]]
        items[..., 1] = -size if is_complex else size
        items[..., 2] = numbers.add(columns) + PANEL * np.arange(items.shape[1])
        items[..., 3] = columns[0].size if variants > 1 else 0
        targets = np.pad(after[block.source], ((0, 0), (0, extra)), constant_values=-1)
        items[..., 4 : 4 + height] = targets.reshape(*items.shape[:2], height)
        lists.append(items.reshape(-1, ITEM))
        owners.append(np.repeat(bundle[block.source[:, 0]], items.shape[1]))
    order = np.argsort(np.concatenate(owners), kind="stable")
    return np.concatenate(lists)[order], np.concatenate(owners)

"""Decides whether a nest is swept in blocks, and which of its operands go through buffers."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from eltwise.backends.approx import EXPANSIONS
from eltwise.backends.cpu.blocks import SQUARE, buffer_capacity
from eltwise.backends.cpu.movers import (
    ROWS_SUMMED_TOGETHER,
    Mover,
    choose_copy,
    sum_columns,
    sum_rows,
)
from eltwise.backends.cpu.spec import Blocking
from eltwise.backends.cpu.target import Target
from eltwise.graph.dtypes import FLOAT64
from eltwise.graph.node import Node, topological
from eltwise.plan.layout import Shape
from eltwise.plan.nest import Nest

_MOST_TRANSPOSED = 8  # for the stack's sake
_LONGEST_FLAT_ROW = 512
_SMALLEST_BAND = 2048  # elements
_BLOCK_BYTES = 24 << 10  # of all operands together, so that buffers stay in the first cache
# Costs, in vector operations.
_PER_ROW = 20
_PER_ROW_SUM = 30
_PER_COPY = 5
_PER_MOVE = 50
_PER_WAIT = 60


class Staging(NamedTuple):
    blocking: Blocking | None = None
    rows: int = 0  # in a block
    # For each staged access, by its position, the routines that read it and write it.
    movers: Mapping[int, tuple[Mover | None, Mover | None]] = {}


def choose_staging(nest: Nest, tile: Shape, target: Target) -> Staging:
    if len(tile) < 2:
        return Staging()
    lanes, columns = target.lanes(nest.compute), tile[-1]
    accesses = nest.accesses
    writes = dict(enumerate(nest.writes, len(nest.reads)))
    sums = [position for position, write in writes.items() if nest.is_summed(write)]
    strides = [access.strides[-2:] for access in accesses]

    def movers(position: int, width: int = columns) -> tuple[Mover | None, Mover | None]:
        if position in sums:
            routine = sum_rows if strides[position][0] else sum_columns
            return None, Mover(routine, nest.compute.size, lanes)
        shape = accesses[position].dtype.size, *strides[position], width
        is_read = position not in writes or writes[position].keep is not None
        return (
            choose_copy(target, *shape, writes=False) if is_read else None,
            choose_copy(target, *shape, writes=True) if position in writes else None,
        )

    def is_flat(position: int) -> bool:
        (down, across), size = strides[position], accesses[position].dtype.size
        if position in sums:
            return bool(down) == bool(across)
        return (down, across) in ((0, 0), (columns * size, size))

    def is_transposed(position: int) -> bool:
        (down, across), size = strides[position], accesses[position].dtype.size
        return position not in sums and down == size and across not in (0, size, -size, 2 * size)

    positions = range(len(accesses))
    if columns == nest.extents[-1] <= _LONGEST_FLAT_ROW:
        awkward = [position for position in positions if not is_flat(position)]
        accumulated = sum(n in writes and writes[n].keep is not None for n in awkward)
        rows = _flat_rows(nest, buffer_capacity(len(awkward) + accumulated))
        if rows and _is_faster_flat(nest, min(rows, tile[-2]), tile[-2], lanes, awkward):
            return Staging(Blocking.FLAT, rows, {n: movers(n) for n in awkward})
    transposed = list(filter(is_transposed, positions))[:_MOST_TRANSPOSED]
    if transposed and min(nest.extents[-2:]) >= lanes:
        return Staging(Blocking.SQUARES, SQUARE, {n: movers(n, SQUARE) for n in transposed})
    down_columns = [n for n in sums if strides[n][1] and not strides[n][0]]
    is_narrow = nest.compute is not FLOAT64 and columns <= buffer_capacity(len(down_columns))
    if down_columns and is_narrow and tile[-2] >= 8 and tile[-2] * columns >= _SMALLEST_BAND:
        return Staging(Blocking.BANDS, 1, {n: movers(n) for n in down_columns})
    return Staging()


def _flat_rows(nest: Nest, capacity: int) -> int:
    """How many rows a flat block holds, in whole unrolled vectors if possible; 0 if too few fit."""
    columns = nest.extents[-1]
    per_element = sum(max(access.dtype.size, nest.compute.size) for access in nest.accesses)
    comfortable = max(_BLOCK_BYTES // per_element, 1024) // columns
    rows = min(max(comfortable, ROWS_SUMMED_TOGETHER), capacity // columns)
    grain = next((n for n in (64 // math.gcd(columns, 64), 32, 16) if n <= rows), 1)
    return rows - rows % max(grain, ROWS_SUMMED_TOGETHER)


def _is_faster_flat(nest: Nest, rows: int, height: int, lanes: int, awkward: Sequence[int]) -> bool:
    """Row by row, the ends waste lanes and run one vector at a time. Flat, nothing is hoisted.

    The costs are those of one block of `rows`, in a tile of `height` rows.
    """
    columns, roots = nest.extents[-1], tuple(write.value for write in nest.writes)
    moving = frozenset(leaf for leaf, access in nest.reads.items() if access.strides[-1])
    work, inner = operations(roots), operations(roots, moving)

    def vectors(length: int) -> float:
        groups, rest = divmod(length, 4 * lanes)
        return 4 * groups + 1.5 * math.ceil(rest / lanes)

    by_row = rows * (vectors(columns) * inner + work - inner + _PER_ROW)
    copy = _PER_MOVE + rows * math.ceil(columns / lanes) * _PER_COPY
    moves, accesses = 0.0, nest.accesses
    for position in awkward:
        *outer, down, across = accesses[position].strides
        is_written = position >= len(nest.reads)
        if down or is_written or any(outer):  # or else it is staged only once
            moves += copy if down else copy * rows / height
        if is_written and not across:
            by_row += rows * _PER_ROW_SUM
    # A move waits for the sweep before it, so that blocks do not overlap as rows do.
    waiting = min(moves, _PER_MOVE) / _PER_MOVE * (_PER_WAIT + 2 * work)
    return vectors(rows * columns) * work + _PER_ROW + moves + waiting < by_row


@lru_cache(maxsize=256)
def operations(roots: tuple[Node, ...], moving: frozenset[Node] | None = None) -> int:
    """About how many vector operations depend on the `moving` arrays, or else on any."""
    count, varying = 0, set[Node]()
    for item in topological(roots):
        if item.varies and (moving is None or item in moving or varying.intersection(item.args)):
            varying.add(item)
            count += 15 if item.op in EXPANSIONS and item.op not in ("maximum", "minimum") else 1
    return count

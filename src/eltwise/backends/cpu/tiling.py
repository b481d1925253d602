"""Cuts a nest into tiles, the units of work that threads claim.

The cut depends on the nest alone, never on the thread count, so a sum has the same bits however
its tiles are shared out. Where tiles divide a summed axis, each writes a partial sum to scratch
memory, and a second, much smaller nest adds those up.
"""

import math
from collections.abc import Sequence

from eltwise.backends.cpu.kernel import totals_per_tile
from eltwise.backends.cpu.transpose import BLOCK_ROWS
from eltwise.graph.dtypes import FLOAT64
from eltwise.plan.layout import Shape
from eltwise.plan.nest import Nest

# Also the most that a float32 register sums before it is added to a float64 total.
_LONGEST_SUMMED_ROW = 16384
_SHORTEST_ROW = 256
_FEWEST_TILES = 8
_TRANSPOSED_ROW = 1024
_MOST_LANES = 16
# Each partial sum stands for at least this many elements, or it would cost more than it saves.
_ELEMENTS_PER_PARTIAL = 64


def tile_counts(extents: Shape, tile: Sequence[int]) -> list[int]:
    return [-(-extent // size) for extent, size in zip(extents, tile, strict=True)]


def with_transposed_axis_next(nest: Nest) -> tuple[Nest, bool]:
    """Put the axis along which an operand is dense second to last, if it is not the last.

    A tile then uses the whole of each cache line that it gathers from.
    """
    last = len(nest.extents) - 1
    for access in nest.accesses:
        gaps = [abs(stride) or math.inf for stride in access.strides]
        densest = gaps.index(min(gaps))
        if gaps[densest] < 64 <= gaps[last] < math.inf:
            axes = [axis for axis in range(last) if axis != densest] + [densest, last]
            return nest.with_axes(tuple(nest.extents[axis] for axis in axes), axes), True
    return nest, False


def choose_tile(nest: Nest, volume: int, *, transposed: bool, may_split_sums: bool) -> Shape | None:
    """A tile of about `volume` elements, or None if the sums need too much scratch together."""
    tile = list(nest.extents)
    last = len(tile) - 1
    if transposed:
        volume = max(volume, BLOCK_ROWS * min(tile[last], _TRANSPOSED_ROW))
        tile[last] = _even_cut(tile[last], _TRANSPOSED_ROW)
    sums = [write.access.strides for write in nest.writes if nest.is_summed(write)]
    for strides in sums:
        kept = [axis for axis, stride in enumerate(strides) if stride]
        capacity = totals_per_tile(len(sums))
        if strides[last]:  # a row of totals is padded to whole vectors
            tile[kept.pop()] = row = _even_cut(tile[last], capacity)
            capacity //= row + -row % _MOST_LANES
        _shrink(tile, kept, capacity)
        if may_split_sums and not strides[last]:
            tile[last] = _even_cut(tile[last], _LONGEST_SUMMED_ROW)
        if may_split_sums and last and not strides[last - 1] and tile[last] < 64:  # packed rows
            tile[last - 1] = _even_cut(tile[last - 1], _LONGEST_SUMMED_ROW // tile[last])
    if not sums:
        _shrink(tile, range(len(tile)), volume)
        return tuple(tile)

    budget = max(1 << 19, nest.bytes_moved() // 100)
    if len({tuple(map(bool, strides)) for strides in sums}) > 1 and _scratch(nest, tile) > budget:
        return None
    affordable = min(budget, nest.size // _ELEMENTS_PER_PARTIAL * FLOAT64.size * len(sums))
    affordable = max(affordable if may_split_sums else 0, _scratch(nest, tile))

    def is_worth_cutting(axis: int) -> bool:
        if axis < last:
            return tile[axis] > 1
        # Short runs defeat the prefetcher, so a row is cut only to give threads something to do.
        is_scarce = math.prod(tile_counts(nest.extents, tile)) < _FEWEST_TILES
        return tile[axis] >= 2 * _SHORTEST_ROW and is_scarce

    for axis in range(len(tile)):
        while math.prod(tile) > volume and is_worth_cutting(axis):
            halved = tile.copy()
            halved[axis] = _even_cut(tile[axis], tile[axis] * 2 // 3)
            if _scratch(nest, halved) > affordable:
                break
            tile = halved
    return tuple(tile)


def partial_extents(nest: Nest, strides: Sequence[int], tile: Sequence[int]) -> Shape | None:
    """The shape of an output's partial sums, or None if each of its totals falls in one tile."""
    axes = list(zip(nest.extents, tile_counts(nest.extents, tile), strides, strict=True))
    if all(stride or count == 1 for _, count, stride in axes):
        return None
    return tuple(extent if stride else count for extent, count, stride in axes)


def _scratch(nest: Nest, tile: Sequence[int]) -> int:
    shapes = [partial_extents(nest, write.access.strides, tile) for write in nest.writes]
    return FLOAT64.size * sum(math.prod(shape) for shape in shapes if shape)


def _shrink(tile: list[int], axes: Sequence[int], limit: int) -> None:
    """Bring the product of the tile's sizes on these axes within a limit, outermost first."""
    for axis in reversed(axes):
        tile[axis] = _even_cut(tile[axis], limit)
        limit = max(limit // tile[axis], 1)


def _even_cut(extent: int, limit: int) -> int:
    """The size of the fewest near-equal pieces within a limit, in whole vectors if long."""
    if extent <= limit:
        return extent
    size = -(-extent // -(-extent // limit))
    grain = 64 if size >= _SHORTEST_ROW else _MOST_LANES if size > _MOST_LANES else 1
    return min(size + -size % grain, limit)

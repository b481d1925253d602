"""Cuts a nest into tiles, the units of work that threads claim.

The cut depends on the nest alone, never on the thread count, so a sum has the same bits however
its tiles are shared out. Where tiles divide a summed axis, each writes a partial sum to scratch
memory, and a second, much smaller nest adds those up.
"""

import math
from collections.abc import Callable, Sequence

from eltwise.backends.cpu.blocks import SQUARE
from eltwise.backends.cpu.kernel import totals_per_tile
from eltwise.graph.dtypes import FLOAT64
from eltwise.plan.layout import Shape
from eltwise.plan.nest import Nest

# Also the most that a float32 register sums before it is added to a float64 total.
_LONGEST_SUMMED_ROW = 4096
_LONGEST_ROW_OF_TOTALS = 2048  # halved for several sums, to keep them in the first cache
_SHORTEST_ROW = 256
_LONG_RUN = 2048
_FEWEST_TILES = 8
_TRANSPOSED_ROW = 1024
_MOST_LANES = 16
# Each partial sum stands for at least this many elements, or it would cost more than it saves.
_ELEMENTS_PER_PARTIAL = 48


def tile_counts(extents: Shape, tile: Sequence[int]) -> list[int]:
    return [-(-extent // size) for extent, size in zip(extents, tile, strict=True)]


def with_transposed_axis_next(nest: Nest) -> tuple[Nest, bool]:
    """Put the axis along which an operand is dense second to last, if it is not the last.

    A tile then uses the whole of each cache line that it gathers from.
    """
    densest, last = nest.transposed_axis(), len(nest.extents) - 1
    if densest is None:
        return nest, False
    axes = [axis for axis in range(last) if axis != densest] + [densest, last]
    return nest.with_axes(tuple(nest.extents[axis] for axis in axes), axes), True


def choose_tile(nest: Nest, volume: int, *, transposed: bool, may_split_sums: bool) -> Shape | None:
    """A tile of about `volume` elements, or None if the sums need too much scratch together."""
    tile = list(nest.extents)
    last = len(tile) - 1
    if transposed:
        volume = max(volume, SQUARE * min(tile[last], _TRANSPOSED_ROW))
        tile[last] = _even_cut(tile[last], _TRANSPOSED_ROW)
    sums = [write.access.strides for write in nest.writes if nest.is_summed(write)]
    if not sums:
        for axis in reversed(range(len(tile))):
            tile[axis] = _even_cut(tile[axis], volume)
            volume = max(volume // tile[axis], 1)
        return tuple(tile)

    if rows_of_totals := sum(bool(strides[last]) for strides in sums):
        tile[last] = _even_cut(tile[last], _LONGEST_ROW_OF_TOTALS // min(rows_of_totals, 2))
    elif may_split_sums:
        tile[last] = _even_cut(tile[last], _LONGEST_SUMMED_ROW)
    kept = [[axis for axis, stride in enumerate(strides) if stride] for strides in sums]

    # Rows go in whole vectors if they are transposed or swept flat.
    in_vectors = (last - 1, last) if transposed or tile[last] < _SHORTEST_ROW else (last,)

    def cut(axis: int, is_wanted: Callable[[int], bool], allowance: int) -> None:
        """Halve the tile along an axis for as long as that is wanted and the scratch allows."""
        while tile[axis] > 1 and is_wanted(axis):
            whole = tile[axis]
            tile[axis] = _even_cut(whole, whole * 2 // 3) if axis in in_vectors else -(-whole // 2)
            if not all(strides[axis] for strides in sums) and _scratch(nest, tile) > allowance:
                tile[axis] = whole
                return

    def overflows() -> bool:
        totals = sum(math.prod(tile[axis] for axis in axes) for axes in kept)
        return totals > totals_per_tile(len(sums))

    def relieves(axis: int) -> bool:
        is_kept = any(axis in axes for axes in kept)
        return is_kept and (axis < last or tile[axis] > 64) and overflows()

    def is_too_large(axis: int) -> bool:
        # Short runs defeat the prefetcher, so are made only to give threads something to do.
        run = math.prod(tile[axis:])
        if math.prod(tile) <= volume or run < 2 * _SHORTEST_ROW:
            return False
        is_long = axis < last and run >= 2 * _LONG_RUN
        return is_long or math.prod(tile_counts(nest.extents, tile)) < _FEWEST_TILES

    budget = nest.scratch_budget
    for axis in range(len(tile)):
        cut(axis, relieves, budget)
    if any(axes != kept[0] for axes in kept) and (overflows() or _scratch(nest, tile) > budget):
        return None
    affordable = min(budget, nest.size // _ELEMENTS_PER_PARTIAL * FLOAT64.size * len(sums))
    affordable = max(affordable if may_split_sums else 0, _scratch(nest, tile))
    for axis in range(len(tile)):
        cut(axis, is_too_large, affordable)
    return tuple(tile)


def divided(nest: Nest) -> tuple[Nest, Nest]:
    """The sums that have the most totals, and everything else."""
    sums = [write.access for write in nest.writes if nest.is_summed(write)]
    largest = max(sums, key=nest.elements)
    axes = list(map(bool, largest.strides))
    first = [write for write in nest.writes if list(map(bool, write.access.strides)) == axes]
    return nest.only(first), nest.only([write for write in nest.writes if write not in first])


def partial_extents(nest: Nest, strides: Sequence[int], tile: Sequence[int]) -> Shape | None:
    """The shape of an output's partial sums, or None if each of its totals falls in one tile."""
    axes = list(zip(nest.extents, tile_counts(nest.extents, tile), strides, strict=True))
    if all(stride or count == 1 for _, count, stride in axes):
        return None
    return tuple(extent if stride else count for extent, count, stride in axes)


def _scratch(nest: Nest, tile: Sequence[int]) -> int:
    shapes = [partial_extents(nest, write.access.strides, tile) for write in nest.writes]
    return FLOAT64.size * sum(math.prod(shape) for shape in shapes if shape)


def _even_cut(extent: int, limit: int) -> int:
    """The size of the fewest near-equal pieces within a limit, in whole vectors if long."""
    if extent <= limit:
        return extent
    size = -(-extent // -(-extent // limit))
    grain = next(grain for grain in (128, 64, _MOST_LANES, 1) if grain == 1 or size >= 4 * grain)
    return min(size + -size % grain, limit - limit % grain)

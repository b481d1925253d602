"""Turns a nest into launches: a loaded kernel with the parameters for one set of layouts."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from eltwise.backends.cpu import tiling
from eltwise.backends.cpu.jit import Library
from eltwise.backends.cpu.kernel import kernel_source
from eltwise.backends.cpu.memory import PREFETCH_DISTANCE
from eltwise.backends.cpu.runtime import LaunchHeader
from eltwise.backends.cpu.spec import (
    KernelSpec,
    Lanes,
    Output,
    Parameters,
    Pattern,
    Walk,
    number_slots,
    write_parameters,
)
from eltwise.backends.cpu.staging import Staging, choose_staging, operations
from eltwise.backends.cpu.target import host
from eltwise.graph.dtypes import FLOAT64
from eltwise.graph.node import View, array
from eltwise.plan.layout import Layout, Shape, dense
from eltwise.plan.nest import Access, Nest, Write, arrange

# Estimated times, in nanoseconds.
_PER_TILE = 2_000
_WORTH_A_THREAD = 1_500
_WORTH_RELEASING_THE_GIL = 2_000
_BETWEEN_SIGNAL_CHECKS = 20_000_000
# Beyond the last-level cache, stores that bypass it are faster; within it they are much slower.
_STREAMING_BYTES = 32 << 20
# The hardware's own prefetching falls behind on several streams that are far from the core.
# Ours gains up to 40% on arrays that come from memory, and costs about 5% on cached ones.
_PREFETCHING_BYTES = 4 << 20


class Launch(NamedTuple):
    spec: KernelSpec
    nest: Nest
    tile: Shape
    steps: Sequence[Sequence[int]]  # for each of the nest's accesses
    staging: Staging
    nanoseconds: float

    def load(self) -> Library:
        return _load(self.spec)

    def words(self, library: Library, place: Callable[[int], int]) -> list[int]:
        """What the runtime takes. `place` says where each slot lies among the call's operands."""
        nest = self.nest
        counts = tiling.tile_counts(nest.extents, self.tile)
        tasks = math.prod(counts)
        header = LaunchHeader(
            kernel=library.addresses["kernel"],
            tasks=tasks,
            most_threads=max(int(self.nanoseconds // _WORTH_A_THREAD), 1),
            tasks_per_slice=min(int(tasks * _BETWEEN_SIGNAL_CHECKS / self.nanoseconds), 1 << 30)
            + 64,
            releases_gil=int(self.nanoseconds > _WORTH_RELEASING_THE_GIL),
        )
        traffic = nest.bytes_moved()
        # After a tile of one row comes the rest of that row.
        columns = self.tile[-1] if math.prod(self.tile[:-1]) > 1 else nest.extents[-1]
        walks = []
        for position, (access, steps) in enumerate(zip(nest.accesses, self.steps, strict=True)):
            movers = self.staging.movers.get(position, (None, None))
            addresses = (mover.address() if mover else 0 for mover in movers)
            start, ahead = (place(access.slot), access.offset), _ahead(access, columns)
            walks.append(Walk(*start, access.strides, steps, ahead, *addresses))
        numbers = [place(slot) for slot in number_slots(self.spec.roots)]
        parameters = Parameters(
            prefetching=int(traffic > _PREFETCHING_BYTES),
            streaming=int(traffic > _STREAMING_BYTES),
            block_rows=self.staging.rows,
            extents=nest.extents,
            tile=self.tile,
            tile_counts=counts,
            walks=walks,
            numbers=numbers,
        )
        return [*header, *write_parameters(parameters)]


def _ahead(access: Access, columns: int) -> int:
    """Rows may have gaps between them, so after a short one comes the same place in another."""
    row = abs(access.strides[-1]) * columns
    if len(access.strides) > 1 and 0 < row < 4 * PREFETCH_DISTANCE:
        return -(-PREFETCH_DISTANCE // row) * access.strides[-2]
    return PREFETCH_DISTANCE if access.strides[-1] > 0 else -PREFETCH_DISTANCE


@lru_cache(maxsize=1024)
def _load(spec: KernelSpec) -> Library:
    return Library(spec.key(), lambda: kernel_source(spec, host()), ["kernel"])


def plan_launches(
    nest: Nest, scratch: Callable[[Layout], int], *, may_split_sums: bool = True
) -> list[Launch]:
    """The launches that carry out a nest. `scratch` reserves a temporary and gives its slot."""
    nest, transposed = tiling.with_transposed_axis_next(nest)
    nanoseconds = _estimate(nest)
    volume = max(int(nest.size * _PER_TILE / nanoseconds), 1024)
    tile = tiling.choose_tile(nest, volume, transposed=transposed, may_split_sums=may_split_sums)
    if tile is None:
        return [item for part in tiling.divided(nest) for item in plan_launches(part, scratch)]

    def steps_of(access: Access) -> list[int]:
        return [stride * size for stride, size in zip(access.strides, tile, strict=True)]

    steps = [steps_of(access) for access in nest.reads.values()]
    writes: list[Write] = []
    finishes: list[Launch] = []
    for write in nest.writes:
        extents = tiling.partial_extents(nest, write.access.strides, tile)
        if extents is None:
            writes.append(write)
            steps.append(steps_of(write.access))
            continue
        layout = dense(extents, FLOAT64)
        whole = Access(scratch(layout), 0, layout.strides, FLOAT64)
        kept = [bool(stride) for stride in write.access.strides]
        one_tile = whole._replace(strides=tuple(map(int.__mul__, layout.strides, kept)))
        writes.append(Write(one_tile, write.value, None))
        steps.append([a or b for a, b in zip(steps_of(one_tile), layout.strides, strict=True)])
        partials = array(View(-1), FLOAT64)
        total = Nest(extents, {partials: whole}, (write._replace(value=partials),), FLOAT64)
        finishes += plan_launches(arrange(total), scratch, may_split_sums=False)
    nest = nest._replace(writes=tuple(writes))
    if may_split_sums:
        # What is left at the end of each row would take back what eight copies gain.
        staging, most_copies = choose_staging(nest, tile, host()), 8 if len(tile) == 1 else 4
    else:  # partial sums, which are too few to repay more compiling
        staging, most_copies = Staging(), 0
    spec = _specify(nest, staging, most_copies)
    return [Launch(spec, nest, tile, steps, staging, nanoseconds), *finishes]


def _estimate(nest: Nest) -> float:
    """A rough time on one core. It sets the grain of the work, so need only be the right size."""
    lanes = host().lanes(nest.compute)
    row = nest.extents[-1]
    vectors = nest.size // row * max(row / lanes, 0.5)
    gathered = sum(abs(access.strides[-1]) > 2 * access.dtype.size for access in nest.accesses)
    work = operations(tuple(write.value for write in nest.writes)) + gathered * lanes
    return max(vectors * work * 0.1, nest.bytes_moved() * 0.009, 1.0)


def _specify(nest: Nest, staging: Staging, most_copies: int) -> KernelSpec:
    def pattern(position: int, access: Access, summed: bool = False) -> Pattern:
        staged = position in staging.movers
        moving = [stride for stride in access.strides if stride] or [0]
        lanes = _lanes(moving[-1] if summed else access.strides[-1], access.dtype.size)
        if staged and not summed:
            lanes = Lanes.STRIDED  # only its mover cares
        moves = tuple(map(bool, access.strides))
        return Pattern(access.dtype, access.swapped, moves, lanes, staged)

    inputs = tuple(
        (leaf, pattern(n, access)) for n, (leaf, access) in enumerate(nest.reads.items())
    )
    outputs = tuple(
        Output(pattern(n, write.access, nest.is_summed(write)), *write[1:], nest.is_summed(write))
        for n, write in enumerate(nest.writes, len(inputs))
    )
    return KernelSpec(
        nest.compute, len(nest.extents), staging.blocking, most_copies, inputs, outputs
    )


def _lanes(stride: int, size: int) -> Lanes:
    known = {0: Lanes.SAME, size: Lanes.DENSE, -size: Lanes.REVERSED, 2 * size: Lanes.ALTERNATE}
    return known.get(stride, Lanes.STRIDED)

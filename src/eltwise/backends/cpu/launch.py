"""Turns a nest into launches: a loaded kernel with the parameters for one set of layouts."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from eltwise.backends.approx import EXPANSIONS
from eltwise.backends.cpu import tiling
from eltwise.backends.cpu.jit import Library
from eltwise.backends.cpu.kernel import kernel_source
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
from eltwise.backends.cpu.target import host
from eltwise.backends.cpu.transpose import MOST_TRANSPOSED
from eltwise.graph.dtypes import FLOAT64
from eltwise.graph.node import Node, View, array, topological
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
_PREFETCHING_BYTES = 14 << 20


class Launch(NamedTuple):
    spec: KernelSpec
    nest: Nest
    tile: Shape
    steps: Sequence[Sequence[int]]  # for each of the nest's accesses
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
        hints = int(traffic > _PREFETCHING_BYTES), int(traffic > _STREAMING_BYTES)
        walks = [
            Walk(place(access.slot), access.offset, access.strides, steps)
            for access, steps in zip(nest.accesses, self.steps, strict=True)
        ]
        numbers = [place(slot) for slot in number_slots(self.spec.roots)]
        parameters = Parameters(*hints, nest.extents, self.tile, counts, walks, numbers)
        return [*header, *write_parameters(parameters)]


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
        groups: dict[tuple[bool, ...], list[Write]] = {}
        for write in nest.writes:
            groups.setdefault(tuple(map(bool, write.access.strides)), []).append(write)
        return [
            item for group in groups.values() for item in plan_launches(nest.only(group), scratch)
        ]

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
    return [Launch(_specify(nest, tile), nest, tile, steps, nanoseconds), *finishes]


def _estimate(nest: Nest) -> float:
    """A rough time on one core. It sets the grain of the work, so need only be the right size."""
    lanes = host().lanes(nest.compute)
    row = nest.extents[-1]
    vectors = nest.size // row * max(row / lanes, 0.5)
    gathered = sum(abs(access.strides[-1]) > 2 * access.dtype.size for access in nest.accesses)
    work = _operations(tuple(write.value for write in nest.writes)) + gathered * lanes
    return max(vectors * work * 0.1, nest.bytes_moved() * 0.009, 1.0)


@lru_cache(maxsize=256)
def _operations(roots: tuple[Node, ...]) -> int:
    cheap = ("maximum", "minimum")
    return sum(
        15 if n.op in EXPANSIONS and n.op not in cheap else n.varies for n in topological(roots)
    )


def _specify(nest: Nest, tile: Shape) -> KernelSpec:
    packed = _packed_lanes(nest) if tile[-1] == nest.extents[-1] else None
    transposed = _transposed(nest)

    def pattern(position: int, access: Access, summed: bool = False) -> Pattern:
        if packed and not summed:
            lanes = packed[position]
        elif position in transposed:
            lanes = Lanes.TRANSPOSED
        else:
            moving = [stride for stride in access.strides if stride] or [0]
            lanes = _lanes(moving[-1] if summed else access.strides[-1], access.dtype.size)
        return Pattern(access.dtype, access.swapped, tuple(map(bool, access.strides)), lanes)

    inputs = tuple(
        (leaf, pattern(n, access)) for n, (leaf, access) in enumerate(nest.reads.items())
    )
    outputs = tuple(
        Output(pattern(n, write.access, nest.is_summed(write)), *write[1:], nest.is_summed(write))
        for n, write in enumerate(nest.writes, len(inputs))
    )
    return KernelSpec(nest.compute, len(nest.extents), packed is not None, inputs, outputs)


def _transposed(nest: Nest) -> list[int]:
    """The positions among the accesses of those that go through a transposing buffer."""
    if len(nest.extents) < 2 or min(nest.extents[-2:]) < host().lanes(nest.compute):
        return []
    summed = [write.access for write in nest.writes if nest.is_summed(write)]
    return [
        position
        for position, access in enumerate(nest.accesses)
        if access.strides[-2] == access.dtype.size
        and _lanes(access.strides[-1], access.dtype.size) is Lanes.STRIDED
        and access not in summed
    ][:MOST_TRANSPOSED]


def _lanes(stride: int, size: int) -> Lanes:
    known = {0: Lanes.SAME, size: Lanes.DENSE, -size: Lanes.REVERSED, 2 * size: Lanes.ALTERNATE}
    return known.get(stride, Lanes.STRIDED)


def _packed_lanes(nest: Nest) -> list[Lanes] | None:
    """How each operand lies if a vector holds several rows; None if that is not worth doing."""
    length = nest.extents[-1]
    if len(nest.extents) < 2 or 2 * length > host().lanes(nest.compute):
        return None
    kinds = []
    for position, access in enumerate(nest.accesses):
        down, across, size = *access.strides[-2:], access.dtype.size
        is_read = position < len(nest.reads)
        is_stored = not is_read and 0 not in access.strides
        is_summed = not is_read and not is_stored
        if down == 0:
            kinds.append(Lanes.EACH_ROW if across else Lanes.SAME)
        elif (down, across) == (length * size, size) and not is_summed:
            kinds.append(Lanes.DENSE)
        elif (down, across) == (size, 0) and is_read:
            kinds.append(Lanes.EACH_COLUMN)
        else:
            return None
    return kinds

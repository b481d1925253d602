"""A loop over a broadcast shape, with its axes ordered for memory and merged where possible."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eltwise.graph.dtypes import DType
from eltwise.graph.node import Node, View
from eltwise.plan.layout import Layout, Shape, memory_order
from eltwise.plan.shapes import arrays_read

_CACHE_LINE = 64


class Assignment(NamedTuple):
    """`target = keep * target + value`, summed over the axes that the target lacks.

    Without `keep`, or where it is 0, the target is overwritten.
    """

    target: View
    value: Node
    keep: Node | None = None


class Loop(NamedTuple):
    """Assignments that one kernel makes together."""

    shape: Shape
    assignments: tuple[Assignment, ...]
    compute: DType


class Access(NamedTuple):
    """How a nest walks through one array."""

    slot: int
    offset: int
    strides: tuple[int, ...]  # bytes along each of the nest's axes
    dtype: DType
    swapped: bool = False


class Write(NamedTuple):
    access: Access
    value: Node
    keep: Node | None


class Nest(NamedTuple):
    """At least one axis, the innermost last. Only a nest of one element has an extent of 1."""

    extents: Shape
    reads: Mapping[Node, Access]
    writes: tuple[Write, ...]
    compute: DType

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def accesses(self) -> list[Access]:
        return [*self.reads.values(), *(write.access for write in self.writes)]

    def is_summed(self, write: Write) -> bool:
        return self.size > 1 and 0 in write.access.strides

    def elements(self, access: Access) -> int:
        return math.prod(
            n for n, stride in zip(self.extents, access.strides, strict=True) if stride
        )

    def bytes_moved(self) -> int:
        """The least traffic to memory: each operand once, and twice what is accumulated into."""
        kept = [write.access for write in self.writes if write.keep is not None]
        return sum(self.elements(access) * access.dtype.size for access in self.accesses + kept)

    @property
    def scratch_budget(self) -> int:
        """The bytes that partial sums may take."""
        return max(3 << 18, self.bytes_moved() // 100)

    def transposed_axis(self) -> int | None:
        """The axis along which an operand is dense, if the last one takes it a cache line away."""
        for access in self.accesses:
            gaps = [abs(stride) or math.inf for stride in access.strides]
            if min(gaps) < _CACHE_LINE <= gaps[-1] < math.inf:
                return gaps.index(min(gaps))
        return None

    def by_sums(self) -> list["Nest"]:
        """A nest for each set of axes that is summed over. The first makes the other writes too."""
        groups: dict[tuple[bool, ...], list[Write]] = {}
        for write in filter(self.is_summed, self.writes):
            groups.setdefault(tuple(map(bool, write.access.strides)), []).append(write)
        first, *others = groups.values() or [[]]
        plain = [write for write in self.writes if not self.is_summed(write)]
        return [self.only(writes) for writes in (plain + first, *others)]

    def only(self, writes: Sequence[Write]) -> "Nest":
        """The nest that makes just these writes."""
        reads = {leaf: self.reads[leaf] for leaf in arrays_read(*(item.value for item in writes))}
        return arrange(Nest(self.extents, reads, tuple(writes), self.compute))

    def with_axes(self, extents: Shape, axes: Sequence[int | None]) -> "Nest":
        """The nest whose axes have the strides of the given old ones; None stands still."""

        def moved(access: Access) -> Access:
            strides = tuple(0 if axis is None else access.strides[axis] for axis in axes)
            return access._replace(strides=strides)

        reads = {leaf: moved(access) for leaf, access in self.reads.items()}
        writes = tuple(Write(moved(access), value, keep) for access, value, keep in self.writes)
        return Nest(extents, reads, writes, self.compute)


def make_nest(loop: Loop, layouts: Mapping[int, Layout]) -> Nest:
    """The nest of a loop that has at least one element."""

    def access(view: View) -> Access:
        layout = layouts[view.slot].piece(view.path)
        strides = layout.broadcast_strides(len(loop.shape))
        return Access(view.slot, layout.offset, strides, layout.dtype, layout.swapped)

    values = [assignment.value for assignment in loop.assignments]
    reads = {leaf: access(leaf.attr) for leaf in arrays_read(*values)}
    writes = tuple(Write(access(target), value, keep) for target, value, keep in loop.assignments)
    return arrange(Nest(loop.shape, reads, writes, loop.compute))


def arrange(nest: Nest) -> Nest:
    """Order the axes for memory, drop those of extent 1, and merge those that run on."""
    # The largest operands decide, and among them the written ones: scattering costs the most.
    accesses = sorted(nest.accesses, key=nest.elements)[::-1]
    all_strides = [access.strides for access in accesses]
    extents: list[int] = []
    axes: list[int] = []
    for axis in memory_order(len(nest.extents), all_strides):
        extent = nest.extents[axis]
        if extent == 1:
            continue
        if axes and all(strides[axes[-1]] == strides[axis] * extent for strides in all_strides):
            extents[-1] *= extent
            axes[-1] = axis
        else:
            extents.append(extent)
            axes.append(axis)
    return nest.with_axes(tuple(extents), axes) if axes else nest.with_axes((1,), [None])

"""Where an array's elements lie in memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from eltwise.graph.dtypes import DType
from eltwise.graph.node import NewAxes, Path

Shape = tuple[int, ...]


class Layout(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    swapped: bool = False  # stored in the other byte order
    offset: int = 0  # bytes from the array's data pointer

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size

    def piece(self, path: Path) -> "Layout":
        """The layout of a view."""
        if not path:
            return self
        shape, strides, offset = list(self.shape), list(self.strides), self.offset
        for step in path:
            if isinstance(step, NewAxes):
                shape += [1] * step.added
                strides += [0] * step.added
                continue
            shape[step.axis] //= step.parts
            offset += (
                step.piece * strides[step.axis] * (1 if step.interleaved else shape[step.axis])
            )
            strides[step.axis] *= step.parts if step.interleaved else 1
        return self._replace(shape=tuple(shape), strides=tuple(strides), offset=offset)

    def broadcast_strides(self, rank: int) -> tuple[int, ...]:
        """Strides in a loop of this rank: 0 along the axes that are stretched."""
        own = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return (0,) * (rank - len(own)) + tuple(own)

    def span(self) -> tuple[int, int]:
        """The first byte and the one past the last, relative to the data pointer."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        return low, sum(reaches) - low + self.dtype.size

    def may_repeat_elements(self) -> bool:
        """Whether two indices may lead to the same memory, as in a broadcast view."""
        covered = self.dtype.size
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride < covered:
                return self.size > 0
            covered += (extent - 1) * stride
        return False


def broadcast(shapes: Sequence[Shape]) -> Shape | None:
    """NumPy's rule; None if the shapes conflict."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if extent != 1:
                if result[axis] not in (1, extent):
                    return None
                result[axis] = extent
    return tuple(result)


def memory_order(rank: int, all_strides: Sequence[Sequence[int]]) -> list[int]:
    """Axes from the outermost in memory to the innermost.

    For each pair of axes, the first operand that moves along both decides; otherwise C order holds.
    """
    order: list[int] = []
    for axis in range(rank):
        place = len(order)
        for position in reversed(range(len(order))):
            pairs = [(abs(strides[axis]), abs(strides[order[position]])) for strides in all_strides]
            is_outer = next((a > b for a, b in pairs if a and b and a != b), None)
            if is_outer is False:
                break
            if is_outer:
                place = position
        order.insert(place, axis)
    return order


def dense(shape: Shape, dtype: DType, like: Sequence[Layout] = ()) -> Layout:
    """A layout without gaps, in the memory order of the given ones, the least broadcast first."""
    rank = len(shape)
    models = [layout.broadcast_strides(rank) for layout in like]
    models.sort(key=lambda strides: sum(not stride for stride in strides))
    strides = [0] * rank
    stride = dtype.size
    for axis in reversed(memory_order(rank, models)):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return Layout(shape, tuple(strides), dtype)

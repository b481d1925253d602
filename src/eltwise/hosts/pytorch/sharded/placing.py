"""Chooses which axis of each of a call's arrays is sharded along each dimension of the mesh.

Axes that the formula walks together form an index, which is sharded in all its arrays or in none.
The largest operands keep their placements, and the others follow. Only global shapes and
placements decide, so every rank comes to the same choice.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch.distributed.tensor import Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from eltwise.calls.call import Call
from eltwise.graph.node import NewAxes, Part, Path, View
from eltwise.plan.layout import Shape
from eltwise.plan.shapes import arrays_read

Placements = tuple[Placement, ...]
Axis = tuple[int, int]  # an array and one of its axes. An array is a slot, or ~n for output n.


@dataclass
class _Index:
    # Each axis, with the number of adjacent blocks that `split` reads it in.
    members: set[tuple[Axis, int]] = field(default_factory=set)
    is_cut: bool = False
    is_stretched: bool = False  # one element is broadcast along it, which every rank then needs
    mesh_dims: list[int] = field(default_factory=list)  # those that it is sharded along


class Placing:
    def __init__(self, call: Call, mesh_shape: Shape) -> None:
        self._call = call
        self._mesh_shape = mesh_shape
        self._indices: dict[Axis, _Index] = defaultdict(_Index)
        self._chosen: dict[tuple[int, int], Placement] = {}  # by array and mesh dimension
        for number, output in enumerate(call.outputs):
            for leaf in arrays_read(output):
                self.align(leaf.attr, number)

    def align(self, view: View, output: int) -> None:
        """Note that a view is broadcast to the shape of an output."""
        layout, shape = self._call.layouts[view.slot], self._call.shapes[output]
        extents = layout.piece(view.path).shape
        for axis, cuts in enumerate(_cuts(len(layout.shape), view.path)):
            index, facing = self._indices[view.slot, axis], axis + len(shape) - len(extents)
            blocks = math.prod(cut.parts for cut in cuts if not cut.interleaved)
            index.members.add(((view.slot, axis), blocks))
            index.is_cut |= bool(cuts)
            if extents[axis] == shape[facing]:
                index.members.add(((~output, facing), 1))
                self._merge(index, self._indices[~output, facing])
            else:
                index.is_stretched = True

    def _merge(self, index: _Index, other: _Index) -> None:
        index.members |= other.members
        index.is_cut |= other.is_cut
        index.is_stretched |= other.is_stretched
        self._indices.update((axis, index) for axis, _ in index.members)

    def choose(self, given: Iterable[tuple[int, int, Placements]]) -> None:
        """Follow arrays as they are placed now. Each comes with its size in bytes."""

        def weight(item: tuple[int, int, Placements]) -> tuple[int, int]:
            _, size, placements = item
            return size, sum(map(is_sharded, placements))

        for array, _, placements in sorted(given, key=weight, reverse=True):
            for mesh_dim, placement in enumerate(placements):
                if isinstance(placement, Shard | _StridedShard):
                    self._try_sharding((array, placement.dim), mesh_dim, _stride_of(placement))

    def _try_sharding(self, axis: Axis, mesh_dim: int, stride: int) -> None:
        index = self._indices[axis]
        if not index.members:  # nothing reads it, so it may stay as it is
            index.members.add((axis, 1))
        arrays = {array for (array, _), _ in index.members}
        if (
            index.is_stretched
            or len(arrays) < len(index.members)  # an array would be needed in two layouts
            or any((array, mesh_dim) in self._chosen for array in arrays)
            or any(earlier > mesh_dim for earlier in index.mesh_dims)  # it would move a larger one
        ):
            return
        if index.is_cut:
            if stride not in (1, dict(index.members)[axis]) or not self._is_even(index, mesh_dim):
                return
            stride = 1
        index.mesh_dims.append(mesh_dim)
        for (array, dim), blocks in index.members:
            self._chosen[array, mesh_dim] = _shard(dim, stride * blocks)

    def _is_even(self, index: _Index, mesh_dim: int) -> bool:
        """Whether splitting each rank's piece gives that rank's piece of each split."""
        if index.mesh_dims and any(blocks > 1 for _, blocks in index.members):
            return False
        ranks = math.prod(self._mesh_shape[dim] for dim in (*index.mesh_dims, mesh_dim))
        extents = [self._call.shapes[~array][dim] for (array, dim), _ in index.members if array < 0]
        return all(extent % ranks == 0 for extent in extents)

    def of(self, array: int) -> Placements:
        dims = range(len(self._mesh_shape))
        return tuple(self._chosen.get((array, dim)) or Replicate() for dim in dims)

    def repeated(self, array: int) -> set[int]:
        """The mesh dimensions along which an array is replicated, though some output is sharded."""
        shared = {mesh_dim for other, mesh_dim in self._chosen if other < 0}
        return {mesh_dim for mesh_dim in shared if (array, mesh_dim) not in self._chosen}


def is_sharded(placement: Placement) -> bool:
    return isinstance(placement, Shard | _StridedShard)


def _stride_of(placement: Placement) -> int:
    return int(placement.split_factor) if isinstance(placement, _StridedShard) else 1


def _shard(dim: int, stride: int) -> Placement:
    return Shard(dim) if stride == 1 else _StridedShard(dim, split_factor=stride)


def _cuts(rank: int, path: Path) -> list[list[Part]]:
    """The steps of a path that cut each of an array's axes."""
    cuts: list[list[Part]] = [[] for _ in range(rank)]
    for step in path:
        if isinstance(step, NewAxes):
            cuts += [[] for _ in range(step.added)]
        elif step.parts > 1:
            cuts[step.axis].append(step)
    return cuts[:rank]

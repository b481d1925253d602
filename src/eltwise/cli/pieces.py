"""Computes results that may not fit in memory, one piece after another.

A result is only ever cut along its own axes. So each of its elements comes from one call, and a
summed gradient is added up by the kernel, over all of its terms.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from eltwise.arrays.ndarray import NUMPY, Array, numpy_type
from eltwise.calls.call import Call, Operand, Request
from eltwise.calls.formula import leaves_of
from eltwise.calls.forward import plan_forward
from eltwise.errors import ArgumentError
from eltwise.graph.dtypes import FLOAT64, STORED
from eltwise.graph.node import NewAxes
from eltwise.locking import COMPILE_LOCK
from eltwise.op import Op, fuse
from eltwise.plan.layout import Layout, Shape, broadcast, memory_order
from eltwise.plan.shapes import arrays_read

PIECE_BYTES = 8 << 20  # small enough to be still in the processor's cache when it is written

Order = Literal["C", "F"]
_Owner = tuple[Literal["input", "output"], int]  # a gradient has the axes of its input
_Axis = tuple[_Owner, int]
_Cut = Mapping[_Axis, slice]
_Compute = Callable[[_Cut, Mapping[int, Array]], None]  # fills the arrays, by their owners' places


class Result(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    best_order: Order  # in which the inputs are read from start to end
    # Contiguous arrays whose bytes follow one another. Each is overwritten by the next.
    pieces: Callable[[Order], Iterator[Array]]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_small(self) -> bool:
        return self.nbytes <= PIECE_BYTES


class Job:
    """An op with its arguments. Nothing is computed until a result's pieces are asked for."""

    def __init__(self, op: Op, values: Mapping[str, Array | float], dtype: str | None) -> None:
        self.on_progress: Callable[[int], object] = lambda nbytes: None
        self._op = op
        self._values = values
        self._dtype = STORED[dtype] if dtype else None
        with op.formula.naming_errors(), COMPILE_LOCK:
            self._call = plan_forward(op.formula, request_for(values))
        self.shapes = self._call.shapes
        self._linked = _linked_axes(self._call)

    def values(self) -> list[Result]:
        @cache
        def only(places: tuple[int, ...]) -> Op:
            if len(places) == len(self.shapes):
                return self._op
            return fuse(partial(_chosen_results, self._op, places))

        def compute(cut: _Cut, out: Mapping[int, Array]) -> None:
            only(tuple(out))(*self._arguments(cut), out=tuple(out.values()))

        layouts = [self._call.layouts[slot] for slot in leaves_of(self._call.result)]
        return self._results("output", dict(enumerate(layouts)), compute)

    def gradients(self, names: Sequence[str], upstream: Sequence[Array | float]) -> list[Result]:
        for grad, shape in zip(upstream, self.shapes, strict=True):
            if broadcast([shape, np.shape(grad)]) != shape:
                raise ArgumentError(
                    f"--upstream has shape {np.shape(grad)}, but the result has shape {shape}."
                )

        op = _in_float64(self._op) if self._dtype is FLOAT64 else self._op

        def compute(cut: _Cut, out: Mapping[int, Array]) -> None:
            op.backward(
                *self._arguments(cut),
                grad=tuple(
                    _part(grad, ("output", place), cut, len(self.shapes[place]))
                    for place, grad in enumerate(upstream)
                ),
                wrt=[self._op.formula.named[place] for place in out],
                out=tuple(out.values()),
            )

        places = map(list(self._values).index, names)
        layouts = {n: self._call.layouts.get(n, Layout((), (), FLOAT64)) for n in places}
        return self._results("input", layouts, compute)

    def _arguments(self, cut: _Cut) -> list[Array | float]:
        values = enumerate(self._values.values())
        return [_part(value, ("input", place), cut, np.ndim(value)) for place, value in values]

    def _results(
        self, kind: Literal["input", "output"], layouts: Mapping[int, Layout], compute: _Compute
    ) -> list[Result]:
        @cache
        def small_ones() -> dict[int, Array]:
            """These share one pass over the inputs."""
            out = {n: np.empty(r.shape, r.dtype) for n, r in results.items() if r.is_small}
            compute({}, out)
            return out

        def pieces(place: int, order: Order) -> Iterator[Array]:
            result = results[place]
            if result.is_small:
                yield np.asarray(small_ones()[place], order=order)
                self.on_progress(result.nbytes)
                return
            memory = np.empty(0, result.dtype)
            for shape, cut in self._cuts((kind, place), result, order):
                if memory.size < (size := math.prod(shape)):
                    memory = np.empty(size, result.dtype)
                piece = memory[:size].reshape(shape, order=order)
                compute(cut, {place: piece})
                yield piece
                self.on_progress(piece.nbytes)

        results = {
            place: Result(
                layout.shape,
                numpy_type(self._dtype or layout.dtype),
                _best_order(layout),
                partial(pieces, place),
            )
            for place, layout in layouts.items()
        }
        return list(results.values())

    def _cuts(self, owner: _Owner, result: Result, order: Order) -> Iterator[tuple[Shape, _Cut]]:
        """The outermost axes are cut, until what is left is small or an axis must stay whole."""
        axes = [axis for axis, extent in enumerate(result.shape) if extent > 1]
        ranges: dict[int, list[slice]] = {}
        nbytes = result.nbytes
        for axis in axes if order == "C" else reversed(axes):
            if nbytes <= PIECE_BYTES or not self._linked[owner, axis]:
                break
            extent = result.shape[axis]
            nbytes //= extent
            step = max(PIECE_BYTES // nbytes, 1)
            ranges[axis] = [slice(n, min(n + step, extent)) for n in range(0, extent, step)]
        for slices in itertools.product(*ranges.values()):
            shape = list(result.shape)
            cut: dict[_Axis, slice] = {}
            for axis, part in zip(ranges, slices, strict=True):
                shape[axis] = part.stop - part.start
                cut |= dict.fromkeys(self._linked[owner, axis], part)
            yield tuple(shape), cut


def request_for(values: Mapping[str, Array | float]) -> Request:
    """A call with these arguments, described. The slot of each is its place among them."""
    operands = (
        Operand(None if isinstance(value, float) else NUMPY.layout(value, name), place)
        for place, (name, value) in enumerate(values.items())
    )
    return Request(tuple(operands), {}, {}, NUMPY)


def _chosen_results(op: Op, places: tuple[int, ...], *arguments: Any) -> tuple[Any, ...]:
    results = op(*arguments)
    return tuple(results[place] for place in places)


def _in_float64(op: Op) -> Op:
    """A float64 `out` widens the arithmetic of a call, but not that of `backward`."""

    def widened(*arguments: Any) -> tuple[Any, ...]:
        return tuple(result.astype("float64") for result in leaves_of(op(*arguments)))

    widened.__signature__ = op.formula.signature  # type: ignore[attr-defined]
    return Op(widened, op.__name__)


def _best_order(layout: Layout) -> Order:
    rank = len(layout.shape)
    axes = [n for n in memory_order(rank, [layout.strides]) if layout.shape[n] > 1]
    return "F" if len(axes) > 1 and axes == sorted(axes, reverse=True) else "C"


def _part(value: Array | float, owner: _Owner, cut: _Cut, rank: int) -> Array | float:
    """`value` is broadcast to the owner's `rank`, and is the same all along an axis of length 1."""
    if isinstance(value, float):
        return value
    axes = enumerate(value.shape, rank - value.ndim)
    whole = slice(None)
    index = tuple(cut.get((owner, axis), whole) if size > 1 else whole for axis, size in axes)
    return value[index] if index else value


def _linked_axes(call: Call) -> dict[_Axis, frozenset[_Axis]]:
    """For each axis, all those that have to be cut with it, or none if it has to stay whole."""
    shapes: dict[_Owner, Shape] = {("input", n): item.shape for n, item in call.layouts.items()}
    shapes |= {("output", n): shape for n, shape in enumerate(call.shapes)}
    axes = [(owner, n) for owner, shape in shapes.items() for n in range(len(shape))]
    groups = {axis: frozenset([axis]) for axis in axes}
    split: set[_Axis | None] = set()
    for place, (output, shape) in enumerate(zip(call.outputs, call.shapes, strict=True)):
        for slot, path in (leaf.attr for leaf in arrays_read(output)):
            layout = call.layouts[slot]
            own: list[_Axis | None] = [(("input", slot), n) for n in range(len(layout.shape))]
            for step in path:
                if isinstance(step, NewAxes):
                    own += [None] * step.added
                else:
                    split.add(own[step.axis])
            view = zip(own, layout.piece(path).shape, strict=True)
            for position, (axis, extent) in enumerate(view, len(shape) - len(own)):
                if axis and extent > 1:
                    joined = groups[axis] | groups[("output", place), position]
                    groups |= dict.fromkeys(joined, joined)

    def can_be_cut(group: frozenset[_Axis]) -> bool:
        """Two axes of one array, cut together, would give only the blocks on its diagonal."""
        return not group & split and len({owner for owner, _ in group}) == len(group)

    return {axis: group if can_be_cut(group) else frozenset() for axis, group in groups.items()}

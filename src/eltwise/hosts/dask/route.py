"""Turns a call into layers of Dask's graph: a task for each chunk, and a tree for each sum."""

# Dask has no annotations.
# mypy: allow-untyped-calls

import math
import operator
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import unify_chunks
from dask.array.utils import meta_from_array

from eltwise.arrays.ndarray import as_plain, is_masked, numpy_type
from eltwise.calls.dispatch import Args, Dispatcher, Kwargs
from eltwise.errors import ArgumentError
from eltwise.graph.dtypes import FLOAT64, DType
from eltwise.graph.node import Part
from eltwise.hosts.composition import ComposedRoute, Composition, Step, Target
from eltwise.hosts.dask.task import Task, refuse_backward_on
from eltwise.hosts.flat import FlatGraph
from eltwise.hosts.pieces import index_of, joined
from eltwise.hosts.plans import Shapes
from eltwise.plan.layout import Shape, broadcast

# Stands for an extent that Dask does not know. As a prime, it cannot be split.
_UNKNOWN = 999_999_937


class _Chunked(Shapes):
    def shape(self, array: Any) -> Shape:
        return tuple(_UNKNOWN if math.isnan(extent) else int(extent) for extent in array.shape)


_DASK = _Chunked()


class _Layers(Composition):
    graph_type = FlatGraph

    def run(self, operands: Sequence[Any]) -> Any:
        # No task would notice the mask of an operand that the slopes do not read.
        if self.is_backward and any(is_masked(getattr(x, "_meta", x)) for x in operands):
            refuse_backward_on(np.ma.MaskedArray)
        return super().run(operands)

    def evaluate(self, step: Step, inputs: Sequence[Any], operands: Sequence[Any]) -> Sequence[Any]:
        arrays = [_lazy(item) for item in inputs if type(item) is not float]
        if not arrays or broadcast(list(map(_DASK.shape, arrays))) != step.shape:
            arrays += _templates(step.shape, operands)
        arrays = list(map(_broadcastable, arrays))
        sums = [step.summed_axes(target) for target in step.targets]
        # Each chunk's share of a sum is kept wide, so that the total is rounded once.
        types = [FLOAT64 if axes else t.dtype for axes, t in zip(sums, step.targets, strict=True)]
        task = Task(
            step.graph.text,
            tuple(item if type(item) is float else None for item in inputs),
            tuple(zip((dtype.name for dtype in types), sums, strict=True)),
            self.is_backward,
            tuple(
                (place, axis)
                for place, array in enumerate(arrays)
                for axis in range(-array.ndim, 0)
                if math.isnan(array.shape[axis])
            ),
        )
        axes = tuple(range(len(step.shape)))
        indexed = [item for array in arrays for item in (array, axes[len(axes) - array.ndim :])]
        model = next((x for x in arrays if type(x._meta) is not np.ndarray), arrays[0])

        def layer(function: Any, index: int, *args: Any, **kwargs: Any) -> Any:
            meta = meta_from_array(model, len(axes), numpy_type(types[index]))
            return da.blockwise(function, axes, *args, meta=meta, **kwargs)

        shrunk = [dict.fromkeys(summed, 1) for summed in sums]
        if len(sums) == 1:
            shares = [layer(task, 0, *indexed, token=self._token, adjust_chunks=shrunk[0])]
        else:
            together = layer(task, 0, *indexed, token=self._token)
            shares = [
                layer(operator.getitem, n, together, axes, n, None, adjust_chunks=own)
                for n, own in enumerate(shrunk)
            ]
        return list(map(_summed, shares, sums, step.targets))

    @property
    def _token(self) -> str:
        name = self.call.name if self.call.name.isidentifier() else "formula"
        return f"{name}_backward" if self.is_backward else name

    def piece(self, array: Any, part: Part) -> Any:
        index = index_of(part, array.shape[part.axis])
        if not isinstance(array, da.Array) or array.numblocks[part.axis] > 1:
            return array[index]
        # Dask's own slicing would copy, and would not be fused into the kernel's task.
        chunks = list(array.chunks)
        chunks[part.axis] = (array.shape[part.axis] // part.parts,)
        return array.map_blocks(_take, index=index, chunks=tuple(chunks), meta=array._meta)

    def join(self, pieces: Sequence[Any], part: Part) -> Any:
        axes = tuple(range(pieces[0].ndim))
        _, pieces = unify_chunks(*(item for piece in pieces for item in (piece, axes)))
        if not part.interleaved and pieces[0].numblocks[part.axis] > 1:
            return joined(da, pieces, part)
        chunks = list(pieces[0].chunks)
        chunks[part.axis] = tuple(extent * part.parts for extent in chunks[part.axis])
        meta = meta_from_array(pieces[0], dtype=np.result_type(*(piece.dtype for piece in pieces)))
        return da.map_blocks(_join_chunks, *pieces, part=part, chunks=tuple(chunks), meta=meta)

    def zeros(self, target: Target, like: Any = None) -> Any:
        dtype = numpy_type(target.dtype)
        if isinstance(like, da.Array):
            return da.zeros_like(like, dtype=dtype)
        return da.zeros(target.shape, dtype=dtype)

    def as_gradient_of(self, total: Any, argument: Any, dtype: DType) -> Any:
        total = total.astype(numpy_type(dtype))
        is_chunked = isinstance(argument, da.Array) and _UNKNOWN not in _DASK.shape(argument)
        return total.rechunk(argument.chunks) if is_chunked else total


def _lazy(array: Any) -> Any:
    return array if isinstance(array, da.Array) else da.from_array(array, chunks=-1, asarray=False)


def _broadcastable(array: Any) -> Any:
    """A filter leaves empty chunks. Dask cannot broadcast or align those on an axis this short."""
    axes = [n for n, extent in enumerate(array.shape) if extent <= 1 and array.numblocks[n] > 1]
    if not axes:
        return array
    if array.size == 0:  # which `rechunk` may leave as it is
        return da.zeros_like(array, chunks=-1)
    return array.rechunk(dict.fromkeys(axes, -1))


def _templates(shape: Shape, operands: Sequence[Any]) -> list[Any]:
    """Arrays that give a step its shape, in the operands' chunks, where it reads too few."""
    lazy = [item for item in operands if isinstance(item, da.Array)]
    fitting = [item for item in lazy if broadcast([shape, _DASK.shape(item)]) == shape]
    if _UNKNOWN in shape:  # only the chunks themselves can tell
        return fitting
    chunks: list[Any] = [-1] * len(shape)
    for axis in range(-len(shape), 0):
        along = [x.chunks[axis] for x in lazy if x.ndim >= -axis and x.shape[axis] == shape[axis]]
        chunks[axis] = next(iter(along), "auto" if 0 not in shape else -1)
    return [da.zeros(shape, chunks=tuple(chunks))]  # which takes no memory


def _take(chunk: Any, index: tuple[Any, ...]) -> Any:
    return chunk[index]


def _summed(shares: Any, axes: tuple[int, ...], target: Target) -> Any:
    if not axes:
        return shares
    lacking = shares.ndim - len(target.shape)
    total = shares.sum(axes, keepdims=True)
    return total[(0,) * lacking].astype(numpy_type(target.dtype))


def _join_chunks(*pieces: Any, part: Part) -> Any:
    return joined(np, pieces, part)


class DaskRoute(ComposedRoute):
    library = _DASK
    composition_type = _Layers
    instead_of_kernels = "one task for each chunk, on one thread"
    why_no_out = "Dask's arrays are computed later"

    def plain(self, name: str, value: Any) -> Any:
        if name == "dtype" or isinstance(value, da.Array) or is_masked(value):
            return value
        return as_plain(value, name)

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        try:
            return super().call(dispatcher, key, args, kwargs)
        except ArgumentError as error:
            if str(_UNKNOWN) not in str(error):
                raise
            problem = str(error).replace(str(_UNKNOWN), "nan")
            raise ArgumentError(f"{problem} Or call compute_chunk_sizes() first.") from None

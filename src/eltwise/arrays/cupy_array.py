"""CuPy's arrays. Importing this imports CuPy."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import cupy
import numpy as np

from eltwise.arrays import pool
from eltwise.arrays.gpu import GpuPlace
from eltwise.arrays.library import Block, Place
from eltwise.arrays.ndarray import Array, NumPyRules, in_native_order, numpy_type
from eltwise.backends.gpu import cuda
from eltwise.plan.layout import Layout


def signature(array: Any) -> Hashable:
    """All that a plan depends on."""
    return array.shape, array.strides, array.dtype, array.data.device_id


class _CuPy(NumPyRules, GpuPlace):
    def __init__(self, index: int) -> None:
        super().__init__(cuda.device(index))
        self._index = index
        # CuPy's pool knows nothing of graphs, and would hand out what a replay still writes.
        self._captured: list[Any] = []

    def is_array(self, value: object) -> bool:
        return isinstance(value, cupy.ndarray)

    def is_writeable(self, array: Any) -> bool:
        return True

    def address(self, array: Any) -> int:
        return array.data.ptr  # type: ignore[no-any-return]

    def stream(self, operands: Sequence[Any]) -> int:
        return cupy.cuda.get_current_stream(self._index).ptr  # type: ignore[no-any-return]

    def _reserve(self, nbytes: int) -> Any:
        if cupy.cuda.get_device_id() == self._index:
            return cupy.cuda.alloc(nbytes)
        with cupy.cuda.Device(self._index):
            return cupy.cuda.alloc(nbytes)

    def maker(self, layout: Layout) -> Callable[[Sequence[Any]], Any]:
        shape, strides, dtype = layout.shape, layout.strides, numpy_type(layout.dtype)
        nbytes = layout.nbytes
        return lambda _: cupy.ndarray(shape, dtype, self._reserve(nbytes), strides)

    def scratch_maker(self, layout: Layout) -> Callable[[Sequence[Any]], Any]:
        make = self.maker(layout)

        def make_scratch(operands: Sequence[Any]) -> Any:
            array = make(operands)
            if cupy.cuda.get_current_stream(self._index).is_capturing():
                self._captured.append(array)
            return array

        return make_scratch

    def upload(self, array: Array) -> Any:
        with cupy.cuda.Device(self._index):
            return cupy.array(in_native_order(array))

    def download(self, array: Any) -> Array:
        return np.asarray(array.get())

    def synchronize(self) -> None:
        cupy.cuda.Device(self._index).synchronize()

    def block(self, nbytes: int) -> Block:
        first = self._reserve(nbytes)
        kept = first.mem, first.ptr - first.mem.ptr

        def array_in(layout: Layout) -> Any:
            memory, start = kept  # to which every view's pointer refers
            if sys.getrefcount(memory) != pool.REFERENCES_WHEN_FREE:
                return None
            pointer = cupy.cuda.MemoryPointer(memory, start)
            return cupy.ndarray(layout.shape, numpy_type(layout.dtype), pointer, layout.strides)

        return array_in


@cache
def cupy_arrays(index: int) -> Place:
    return _CuPy(index)

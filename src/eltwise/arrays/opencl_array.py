"""PyOpenCL's arrays. Importing this imports PyOpenCL."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from eltwise.arrays import pool
from eltwise.arrays.gpu import GpuPlace
from eltwise.arrays.library import Block, Place
from eltwise.arrays.ndarray import Array, NumPyRules, in_native_order, numpy_type
from eltwise.backends.gpu.opencl import OpenCLDevice, all_devices
from eltwise.errors import ArgumentError
from eltwise.plan.layout import Layout, dense


def signature(array: Any) -> Hashable:
    """All that a plan depends on."""
    queue = array.queue
    where = array.context, queue and queue.device
    return array.shape, array.strides, array.dtype, where, _is_writeable(array)


def _is_writeable(array: Any) -> bool:
    return not getattr(array.base_data, "flags", 0) & cl.mem_flags.READ_ONLY


class _OpenCL(NumPyRules, GpuPlace):
    def __init__(self, context: Any, device: Any) -> None:
        super().__init__(OpenCLDevice(context, device))
        self._context, self._device = context, device

    @cached_property
    def _queue(self) -> Any:
        """For the arrays that eltwise makes on its own."""
        return cl.CommandQueue(self._context, self._device)

    def is_array(self, value: object) -> bool:
        return isinstance(value, DeviceArray)

    def is_writeable(self, array: Any) -> bool:
        return _is_writeable(array)

    def address(self, array: Any) -> int:
        return array.offset + getattr(array.base_data, "svm_ptr", 0)  # type: ignore[no-any-return]

    def memory(self, array: Any) -> tuple[Hashable, int]:
        buffer, start = array.base_data, self.address(array)
        if not isinstance(buffer, cl.MemoryObjectHolder):  # shared virtual memory
            return None, start
        parent: Any = buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        return (parent.int_ptr, start + buffer.offset) if parent else (buffer.int_ptr, start)

    def _leader(self, operands: Sequence[Any]) -> Any:
        """The array whose queue and allocator a call uses."""
        for item in operands:
            if isinstance(item, DeviceArray) and item.queue is not None:
                return item
        raise ArgumentError(
            "none of the arrays has a queue. Pass one made with .with_queue(queue)."
        )

    def stream(self, operands: Sequence[Any]) -> Any:
        return self._leader(operands).queue

    def maker(self, layout: Layout) -> Callable[[Sequence[Any]], Any]:
        def make(operands: Sequence[Any]) -> Any:
            leader = self._leader(operands)
            return self._array(layout, leader.queue, allocator=leader.allocator)

        return make

    def _array(self, layout: Layout, queue: Any, **more: Any) -> Any:
        # By the constructor's fast path, which skips 15 µs of checks.
        known = {"_fast": True, "_context": self._context, "_queue": queue, "_size": layout.size}
        dtype = numpy_type(layout.dtype)
        return DeviceArray(None, layout.shape, dtype, strides=layout.strides, **known, **more)

    def upload(self, array: Array) -> Any:
        native = in_native_order(array)
        result = self._array(dense(native.shape, self.layout(native, "array").dtype), self._queue)
        if native.size:
            cl.enqueue_copy(self._queue, result.base_data, native.reshape(-1).view(np.uint8))
        return result

    def download(self, array: Any) -> Array:
        """Unlike `get`, for any strides."""
        if not array.size:
            return np.empty(array.shape, array.dtype)
        low, high = self.layout(array, "array").span()
        raw, queue = np.empty(high - low, np.uint8), array.queue or self._queue
        span = {"data": array.base_data, "offset": array.offset + low, "events": array.events}
        DeviceArray(queue, raw.shape, raw.dtype, **span).get(ary=raw)
        return np.ndarray(array.shape, array.dtype, raw, -low, array.strides)

    def synchronize(self) -> None:
        self._queue.finish()

    def block(self, nbytes: int) -> Block:
        kept: tuple[Any, list[Any]]
        kept = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(nbytes, 1)), []

        def array_in(layout: Layout) -> Any:
            buffer, events = kept
            is_free = sys.getrefcount(buffer) == pool.REFERENCES_WHEN_FREE
            return self._array(layout, self._queue, data=buffer, events=events) if is_free else None

        return array_in


_places: WeakValueDictionary[Hashable, _OpenCL] = WeakValueDictionary()  # programs keep them alive


def _place(context: Any, device: Any) -> Place:
    key = context.int_ptr, device.int_ptr
    return _places.get(key) or _places.setdefault(key, _OpenCL(context, device))


def place_of_array(array: Any) -> Place:
    return _place(array.context, array.queue.device if array.queue else array.context.devices[0])


@cache
def place_of_device(index: int) -> Place:
    """In a context of eltwise's own."""
    device = all_devices()[index]
    return _place(cl.Context([device]), device)

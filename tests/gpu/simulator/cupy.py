"""The few parts of CuPy that eltwise and its tests use, on the simulator's memory."""

import ctypes
import threading
from types import SimpleNamespace

import numpy as np

from tests.gpu.simulator import driver

_current = threading.local()


class _Setting:
    """Current in this thread for the length of a `with` block."""

    def __enter__(self):
        vars(_current).setdefault(type(self), []).append(self)
        return self

    def __exit__(self, *_):
        vars(_current)[type(self)].pop()

    @classmethod
    def current(cls):
        return (vars(_current).get(cls) or [cls(0)])[-1]


class Device(_Setting):
    def __init__(self, index):
        self.id = index

    def synchronize(self):
        """Launches run at once."""


class Stream(_Setting):
    def __init__(self, ptr):
        self.ptr = ptr

    def is_capturing(self):
        return driver.captured is not None


class Memory:
    def __init__(self, nbytes):
        self._bytes = driver.allocate(nbytes)
        self.ptr, self.device_id = self._bytes.ctypes.data, Device.current().id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


class ndarray:
    def __init__(self, shape, dtype, memptr, strides):
        self.shape, self.dtype, self.data, self.strides = shape, np.dtype(dtype), memptr, strides
        self.ndim, self.size = len(shape), int(np.prod(shape))

    def _on_host(self):
        first = np.frombuffer((ctypes.c_char * 8).from_address(self.data.ptr), np.uint8)
        raw = first.view(f"u{self.dtype.itemsize}")
        return np.lib.stride_tricks.as_strided(raw, self.shape, self.strides).view(self.dtype)

    def __getitem__(self, index):
        view = self._on_host()[index]
        pointer = MemoryPointer(self.data.mem, view.ctypes.data - self.data.mem.ptr)
        return ndarray(view.shape, self.dtype, pointer, view.strides)

    def get(self):
        return self._on_host().copy()


def array(values):
    result = ndarray(values.shape, values.dtype, cuda.alloc(values.nbytes), values.strides)
    result._on_host()[...] = values
    return result


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    MemoryPointer=MemoryPointer,
    alloc=lambda nbytes: MemoryPointer(Memory(nbytes), 0),
    get_device_id=lambda: Device.current().id,
    get_current_stream=lambda device_id: Stream.current(),
)

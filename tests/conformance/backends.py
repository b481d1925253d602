"""The backends that the suite runs on, each with a way to move any NumPy view there and back.

ELTWISE_TEST_BACKENDS lists them, and one that is missing then fails. By default all but the
simulated ones are tried, and a missing one is skipped with the reason.
"""

import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

import eltwise as ew
from eltwise.arrays.places import place_named, place_of
from eltwise.backends.gpu.device import Target
from eltwise.errors import DeviceError

LISTED = os.environ.get("ELTWISE_TEST_BACKENDS", "").replace(",", " ").split()
NAMES = LISTED or ["numpy", "opencl", "opencl-as-gpu", "cupy", "torch-cuda"]

# Without ml_dtypes, NumPy cannot hold bfloat16.
NARROW = [np.float16, *([import_module("ml_dtypes").bfloat16] if find_spec("ml_dtypes") else [])]


class Backend:
    """`view(raw, start, like)` makes a view that starts some bytes into an array of bytes."""

    def __init__(self, name, place, view):
        self.name, self.place, self._view = name, place, view
        # On a processor, compiling a kernel takes long and a huge array is out of reach.
        self.is_real_gpu = name in ("cupy", "torch-cuda")

    def put(self, *arrays):
        """With the same strides and alignment. Views of one array still share their memory."""
        owners, results = {}, []
        for array in arrays:
            owner = array
            while isinstance(getattr(owner, "base", None), np.ndarray):
                owner = owner.base
            if not isinstance(owner, np.ndarray):
                results.append(array)
                continue
            if id(owner) not in owners:
                owners[id(owner)] = self.place.upload(owner.ravel("K").view(np.uint8))
            start = array.ctypes.data - owner.ctypes.data if array.size else 0
            results.append(self._view(owners[id(owner)], start, array))
        return results[0] if len(results) == 1 else results

    def get(self, result):
        if isinstance(result, tuple):
            return tuple(map(self.get, result))
        return result if result is None else self.place.download(result)

    def run(self, function, /, *args, **kwargs):
        """A call on NumPy arrays, made here."""
        moved = self.put(None, None, *args, *kwargs.values())[2:]
        named = dict(zip(kwargs, moved[len(args) :], strict=True))
        return self.get(function(*moved[: len(args)], **named))

    def wrap(self, op):
        def call(*args, **kwargs):
            return self.run(op, *args, **kwargs)

        call.backward = lambda *args, **kwargs: self.run(op.backward, *args, **kwargs)
        return call


def _numpy_view(raw, start, like):
    return np.ndarray(like.shape, like.dtype, raw, start, like.strides)


def _opencl_view(raw, start, like):
    where = {"data": raw.base_data, "offset": start, "strides": like.strides, "events": raw.events}
    return type(raw)(raw.queue, like.shape, like.dtype, **where)


def _cupy_view(raw, start, like):
    pointer = type(raw.data)(raw.data.mem, raw.data.ptr - raw.data.mem.ptr + start)
    return type(raw)(like.shape, like.dtype, pointer, like.strides)


def _torch_view(raw, start, like):
    import torch

    if min(like.strides, default=0) < 0:
        pytest.skip("a tensor cannot have a negative stride")
    strides = [stride // like.itemsize for stride in like.strides]
    tensor = torch.empty(0, dtype=getattr(torch, like.dtype.name), device=raw.device)
    return tensor.set_(raw.untyped_storage(), start // like.itemsize, like.shape, strides)


def opencl_as(target):
    """The first OpenCL device, in a context of its own, given the kernels for another target."""
    import pyopencl as cl
    from pyopencl.array import Array

    device = place_named("opencl:0").upload(np.zeros(1)).queue.device
    place = place_of(Array(cl.CommandQueue(cl.Context([device])), (1,), np.uint8))
    place.backend.target = target
    return Backend("opencl", place, _opencl_view)


def _cupy(index=0):
    from eltwise.arrays.cupy_array import cupy_arrays

    return cupy_arrays(index)


def _torch_cuda():
    from eltwise.arrays.cuda_tensor import cuda_tensors

    if not sys.modules["torch"].cuda.is_available():
        raise DeviceError("this PyTorch has no CUDA device.")
    return cuda_tensors(0)


def _simulated_torch():
    from tests.gpu.simulator import tensors

    return tensors.install()


_MAKERS = {
    "numpy": (lambda: place_named("cpu"), _numpy_view),
    "opencl": (lambda: place_named("opencl:0"), _opencl_view),
    # The loops, vectors and sums that CUDA runs.
    "opencl-as-gpu": (lambda: opencl_as(Target("opencl")).place, _opencl_view),
    "cupy": (_cupy, _cupy_view),
    "torch-cuda": (_torch_cuda, _torch_view),
    "simulated-cupy": (_cupy, _cupy_view),
    "simulated-old-cupy": (lambda: _cupy(1), _cupy_view),
    "simulated-torch": (_simulated_torch, _torch_view),
}

if any(name.startswith("simulated") for name in NAMES):
    from tests.gpu.simulator import cupy, driver

    driver.install()
    sys.modules["cupy"] = cupy


@cache
def backend_named(name):
    make, view = _MAKERS[name]
    try:
        return Backend(name, make(), view)
    except (ew.EltwiseError, ImportError) as error:
        if name in LISTED:
            raise
        pytest.skip(f"backend {name}: {error}")


def each_backend(*among):
    """A fixture for those of the chosen backends that are among these, or for all of them."""
    names = [name for name in NAMES if name in among or not among]
    return pytest.fixture(params=names)(lambda request: backend_named(request.param))

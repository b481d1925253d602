"""CUDA devices, through NVIDIA's bindings for the driver. Nothing here synchronises."""

import ctypes
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from eltwise.backends.gpu import nvrtc
from eltwise.backends.gpu.device import Launcher, Target, Work
from eltwise.backends.gpu.nvrtc import checked
from eltwise.errors import DeviceError

_WORD = 8


@cache
def _driver() -> Any:
    nvrtc.library()
    from cuda.bindings import driver

    try:
        checked(driver.cuInit(0))
    except RuntimeError as error:
        raise DeviceError(
            f"no NVIDIA driver with a usable GPU was found ({error}). Install the driver, and "
            "check CUDA_VISIBLE_DEVICES."
        ) from None
    supported, (built, _) = checked(driver.cuDriverGetVersion()) // 1000, nvrtc.version()
    if supported < built:
        raise DeviceError(
            f"the driver supports CUDA {supported}, and NVRTC compiles for CUDA {built}. Update "
            f"the driver, or install the CUDA {supported} builds of cuda-bindings and NVRTC."
        )
    return driver


def device_count() -> int:
    return int(checked(_driver().cuDeviceGetCount()))


class CudaDevice:
    """A GPU's primary context, which PyTorch and CuPy use too. Its streams are their handles."""

    parameter_bytes = 4096

    def __init__(self, index: int) -> None:
        self._driver = driver = _driver()
        device = checked(driver.cuDeviceGet(index))

        def attribute(name: str) -> int:
            key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(checked(driver.cuDeviceGetAttribute(key, device)))

        self.name = f"cuda:{index}"
        major, minor = (attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.target = Target("cuda", capability=10 * major + minor)
        self.units = attribute("MULTIPROCESSOR_COUNT")
        nvrtc.architecture(self.target.capability)
        self._context = checked(driver.cuDevicePrimaryCtxRetain(device))
        # Never unloaded: that would synchronise, and a captured graph may still launch them.
        self._functions: dict[str, Any] = {}

    @contextmanager
    def _current(self) -> Iterator[None]:
        checked(self._driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent()

    @contextmanager
    def _despite_capture(self) -> Iterator[None]:
        """While any thread captures a graph, a call that allocates may spoil it, unless relaxed."""
        exchange = self._driver.cuThreadExchangeStreamCaptureMode
        before = checked(exchange(self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            yield
        finally:
            exchange(before)

    def _function(self, source: str) -> Any:
        if source not in self._functions:
            image = nvrtc.image(source, self.target.capability)
            with self._current(), self._despite_capture():
                module = checked(self._driver.cuModuleLoadData(image))
                function = checked(self._driver.cuModuleGetFunction(module, b"eltwise"))
            self._functions[source] = function
        return self._functions[source]

    def launcher(self, work: Work) -> Launcher:
        """The arguments lie in one buffer, in which only addresses and numbers change."""
        count = len(work.origins)
        content = struct.pack(f"={count * _WORD}x{count}q{work.number_bytes}x", *work.origins)
        arguments = ctypes.create_string_buffer(content + work.geometry)
        start = ctypes.addressof(arguments)
        pointers = (ctypes.c_void_p * (count + 1))(*(start + n * _WORD for n in range(count + 1)))
        origins = content[count * _WORD : 2 * count * _WORD]
        fill = struct.Struct(f"={count}Q{len(origins)}s{work.number_bytes}s").pack_into
        shape = (self._function(work.source), work.groups, 1, 1, self.target.threads, 1, 1, 0)
        submit, current = self._driver.cuLaunchKernel, self._driver.cuCtxGetCurrent
        context, lock = int(self._context), threading.Lock()

        def launch(stream: int, _: Sequence[Any], addresses: Sequence[int], numbers: bytes) -> None:
            with lock:  # until the driver has copied the buffer
                fill(arguments, 0, *addresses, origins, numbers)
                if int(current()[1]) == context:
                    result = submit(*shape, stream, ctypes.addressof(pointers), 0)
                else:  # another device is current, or none is, as on autograd's thread
                    with self._current():
                        result = submit(*shape, stream, ctypes.addressof(pointers), 0)
            checked(result)

        return launch


device = cache(CudaDevice)

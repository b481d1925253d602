"""OpenCL devices, through PyOpenCL."""

import struct
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from eltwise.backends.gpu.device import Launcher, Target, Work
from eltwise.errors import DeviceError

_MOST_THREADS = 256
_SHARED_BYTES_PER_THREAD = 64  # a sum of eight float64 lanes


@cache
def all_devices() -> list[Any]:
    """The devices of every platform, in the order of their names: "opencl:0", "opencl:1", ..."""
    try:
        import pyopencl as cl
    except ImportError:
        raise DeviceError("OpenCL needs PyOpenCL: pip install pyopencl") from None
    try:
        return [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        raise DeviceError(
            f"no OpenCL driver was found ({error}). Install your GPU's, or PoCL for the CPU "
            "(Debian and Ubuntu: apt install pocl-opencl-icd)."
        ) from None


def target_of(device: Any) -> Target:
    import pyopencl as cl

    is_cpu = bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU
    most = min(
        1 if is_cpu else _MOST_THREADS,
        device.max_work_group_size,
        device.max_work_item_sizes[0],
        device.local_mem_size // _SHARED_BYTES_PER_THREAD,
    )
    has_float64 = "cl_khr_fp64" in device.extensions.split()
    return Target("opencl", 1 << most.bit_length() - 1, has_float64=has_float64, is_cpu=is_cpu)


class OpenCLDevice:
    """A device within one context. Its streams are command queues."""

    def __init__(self, context: Any, device: Any) -> None:
        import pyopencl as cl

        known = all_devices()
        self.name = (
            f"opencl:{known.index(device)}" if device in known else f"opencl ({device.name})"
        )
        self.target = target_of(device)
        self.units: int = device.max_compute_units
        self.parameter_bytes: int = device.max_parameter_size
        self._context, self._device = context, device
        rounds = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(rounds)]
        self._kernel = lru_cache(maxsize=1024)(self._build)

    def _build(self, source: str) -> tuple[Any, threading.Lock]:
        """PyOpenCL, or the driver, keeps what it compiles on disk."""
        import pyopencl as cl

        try:
            program = cl.Program(self._context, source).build(self._options, [self._device])
            return cl.Kernel(program, "eltwise"), threading.Lock()
        except cl.Error as error:
            raise DeviceError(f"{self.name} could not compile a kernel: {error}") from None

    def launcher(self, work: Work) -> Launcher:
        import pyopencl as cl

        kernel, lock = self._kernel(work.source)
        sizes = (work.groups * self.target.threads,), (self.target.threads,)
        pack = struct.Struct(f"={len(work.origins)}q").pack

        def launch(queue: Any, arrays: Sequence[Any], _: Sequence[int], numbers: bytes) -> None:
            origins = [a.offset + origin for a, origin in zip(arrays, work.origins, strict=True)]
            # Views share their list. Inputs get the event too, so that a later write waits for it.
            users = {id(array.events): array for array in arrays}.values()
            waits = [event for array in users for event in array.events]
            with lock:  # arguments are the kernel's state
                for index, array in enumerate(arrays):
                    kernel.set_arg(index, array.base_data)
                # `set_arg` would first try the bytes as every kind of buffer, for 20 µs.
                kernel._set_arg_buf(len(arrays), pack(*origins) + numbers + work.geometry)
                event = cl.enqueue_nd_range_kernel(queue, kernel, *sizes, wait_for=waits)
            for array in users:
                array.add_event(event)

        return launch

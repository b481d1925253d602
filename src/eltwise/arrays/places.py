"""Finds the place of an array, and the place that a device's name stands for."""

import importlib.util
import re
import sys
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from eltwise.arrays.library import Place
from eltwise.arrays.ndarray import NUMPY
from eltwise.errors import ArgumentError, ArgumentTypeError, DeviceError

__all__ = ["Place", "check_one_device", "device_names", "place_named", "place_of"]


def _is_instance(value: object, library: str, kind: str) -> bool:
    """Nobody holds a library's array before it is imported."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _place_or_none(array: object) -> Place | None:
    if isinstance(array, np.ndarray):
        return NUMPY
    if _is_instance(array, "torch", "Tensor"):
        from eltwise.arrays.cuda_tensor import common_place

        return common_place([array])  # type: ignore[list-item]
    if _is_instance(array, "cupy", "ndarray"):
        from eltwise.arrays.cupy_array import cupy_arrays

        return cupy_arrays(array.data.device_id)  # type: ignore[attr-defined]
    if _is_instance(array, "pyopencl.array", "Array"):
        from eltwise.arrays.opencl_array import place_of_array

        return place_of_array(array)
    return None


def place_of(array: object) -> Place:
    place = _place_or_none(array)
    if place is None:
        where = f" on {array.device}" if hasattr(array, "device") else ""
        raise ArgumentTypeError(f"eltwise has no kernels for a {type(array).__name__}{where}.")
    return place


def check_one_device(values: Iterable[tuple[str, object]]) -> None:
    """Refuses named values among which arrays lie on different devices."""
    places = ((name, _place_or_none(value)) for name, value in values)
    devices = {place.device: name for name, place in places if place}
    if len(devices) > 1:
        listed = " and ".join(f"`{name}` is on {device}" for device, name in devices.items())
        raise ArgumentError(f"{listed}. Move them to one device.")


def _count(kind: str) -> int:
    from eltwise.backends.gpu import cuda, opencl

    return cuda.device_count() if kind == "cuda" else len(opencl.all_devices())


def device_names() -> list[str]:
    names = ["cpu"]
    for kind in ("cuda", "opencl"):
        with suppress(DeviceError):
            names += [f"{kind}:{index}" for index in range(_count(kind))]
    return names


def place_named(device: str) -> Place:
    """On CUDA, PyTorch's if the program has imported it, and otherwise CuPy's."""
    if device == "cpu":
        return NUMPY
    match = re.fullmatch(r"(cuda|opencl)(?::([0-9]{1,4}))?", str(device))
    if not match or int(match[2] or 0) >= _count(match[1]):
        raise DeviceError(f"there is no device {device!r}. Choose among {device_names()}.")
    index = int(match[2] or 0)
    if match[1] == "opencl":
        from eltwise.arrays.opencl_array import place_of_device

        return place_of_device(index)
    has_cupy = "cupy" in sys.modules or importlib.util.find_spec("cupy")
    if ("torch" in sys.modules or not has_cupy) and _torch_has_cuda():
        from eltwise.arrays.cuda_tensor import cuda_tensors

        return cuda_tensors(index)
    if not has_cupy:
        raise DeviceError(f"arrays on {device} need CuPy or a CUDA build of PyTorch. Install one.")
    from eltwise.arrays.cupy_array import cupy_arrays

    return cupy_arrays(index)


def _torch_has_cuda() -> bool:
    return bool(importlib.util.find_spec("torch") and importlib.import_module("torch").version.cuda)

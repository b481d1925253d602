"""The kinds of array that layers take, and what differs between them."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from eltwise.arrays.ndarray import NUMPY
from eltwise.arrays.places import Place, place_of
from eltwise.errors import ArgumentTypeError


def located(value: Any, name: str) -> Place:
    try:
        return NUMPY if isinstance(value, np.generic) else place_of(value)
    except ArgumentTypeError:
        where = f" on {value.device}" if is_tensor(value) else ""
        raise ArgumentTypeError(
            f"`{name}` is a {type(value).__name__}{where}, and layers take NumPy, PyTorch, CuPy "
            "and PyOpenCL arrays. Give a number as a setting, and anything else to `.fused`."
        ) from None


def signature(value: Any) -> object:
    """Equal for arguments that one plan serves. It never fails: planning refuses bad ones."""
    kind = type(value)
    if kind is np.ndarray:
        return value.shape, value.strides, value.dtype
    if kind is tuple or kind is list:
        return tuple(map(signature, value))
    if value is None or kind is float:
        return kind
    try:
        if is_tensor(value):
            return kind, value.shape, value.stride(), value.dtype, value.device
        return kind, value.shape, value.strides, value.dtype, located(value, ""), queue_of(value)
    except (AttributeError, TypeError, RuntimeError):
        return kind


def queue_of(array: object) -> Any:
    """An OpenCL array carries its queue. For CUDA, the library has a current stream instead."""
    return getattr(array, "queue", None)


def on_queue(array: Any, stream: Any) -> Any:
    if queue_of(array) is not None:
        array.queue = stream
    return array


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_watched(arrays: Sequence[Any]) -> bool:
    """Whether PyTorch's autograd, or a transform, must see what is done with these."""
    torch = sys.modules["torch"]
    tensor = sys.modules["eltwise.arrays.tensor"]  # which finding a tensor's place has imported
    if tensor.is_intercepted() or tensor.in_forward_mode():
        return True
    return torch.is_grad_enabled() and any(getattr(item, "requires_grad", 0) for item in arrays)


def unrecorded(arrays: Sequence[Any]) -> AbstractContextManager[Any]:
    """Keeps autograd from recording calls on these arrays."""
    is_recorded = any(getattr(item, "requires_grad", False) for item in arrays)
    return sys.modules["torch"].no_grad() if is_recorded else nullcontext()


def moved(array: Any, place: Place) -> Any:
    """The array if it is in this place, and otherwise one with its values that is."""
    own = place_of(array)
    if own == place:
        return array
    return own.download(array) if place is NUMPY else place.upload(own.download(array))

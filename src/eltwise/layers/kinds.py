"""The kinds of array that layers take, and what differs between them."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from numpy import generic, ndarray

from eltwise.arrays.ndarray import NUMPY
from eltwise.arrays.places import Place, place_of
from eltwise.errors import ArgumentTypeError
from eltwise.layers.errors import WrongDeviceError
from eltwise.plan.layout import Layout


def located(value: Any, name: str) -> Place:
    try:
        return NUMPY if isinstance(value, generic) else place_of(value)
    except ArgumentTypeError:
        where = f" on {value.device}" if is_tensor(value) else ""
        raise ArgumentTypeError(
            f"`{name}` is a {type(value).__name__}{where}, and layers take NumPy, PyTorch, CuPy "
            "and PyOpenCL arrays. Give a number as a setting, and anything else to `.fused`."
        ) from None


def located_on(owner: str, name: str, array: Any, device: str | None) -> Place:
    place = located(array, name)
    if device not in (None, place.device):
        raise WrongDeviceError(
            f"{owner} runs on {device}, but `{name}` is on {place.device}. Move it with "
            "`.context.upload`."
        )
    return place


def examine(
    owner: str, names: Sequence[str], inputs: Sequence[Any], device: str | None
) -> tuple[Place | None, list[Layout]]:
    """The one place of some inputs, which is None if there are none, and their layouts."""
    if len(inputs) != len(names):
        raise ArgumentTypeError(
            f"{owner} takes one array for each of {list(names)}, and was given {len(inputs)}."
        )
    place, layouts = None, []
    for name, array in zip(names, inputs, strict=True):
        own = located_on(owner, name, array, place.device if place else device)
        if place not in (None, own):
            raise ArgumentTypeError(
                f"{owner}: `{names[0]}` and `{name}` belong to different libraries or OpenCL "
                "contexts. Convert one of them."
            )
        place = own
        layouts.append(own.layout(array, name))
    return place, layouts


def signatures(values: Sequence[Any]) -> tuple[object, ...]:
    """Equal for arguments that one plan serves. It never fails: planning refuses bad ones."""
    key: tuple[object, ...] = ()
    for value in values:  # the commonest cases are written out, since this runs on every call
        if type(value) is ndarray:
            key += (value.shape, value.strides, value.dtype)
        else:
            key += (None if value is None else _signature(value),)
    return key


def _signature(value: Any) -> object:
    kind = type(value)
    if kind is tuple or kind is list:
        return kind, signatures(value)
    if kind is float:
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


def is_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def uncompiled(method: Callable[..., Any]) -> Any:
    """The method as `torch.compile` must call it: as it is, since buffers cannot be traced."""
    return sys.modules["torch"].compiler.disable(method)


def unrecorded(function: Callable[..., Any], *args: Any) -> Any:
    """Call it out of autograd's sight. `torch.no_grad` would cost more than a small pass."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return function(*args)
    try:
        torch._C._set_grad_enabled(False)
        return function(*args)
    finally:
        torch._C._set_grad_enabled(True)


def moved(array: Any, place: Place) -> Any:
    """The array if it is in this place, or else its values there: shared, where they can be."""
    own = place_of(array)
    if own == place:
        return array
    if place is NUMPY:
        return own.download(array)
    if own is NUMPY and place.device == "cpu" and array.flags.carray and array.dtype.isbuiltin == 1:
        return sys.modules["torch"].from_numpy(array)
    return place.upload(own.download(array))

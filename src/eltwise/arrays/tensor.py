"""PyTorch's tensors in eltwise's terms. Importing this imports PyTorch."""

import ctypes
import operator
import sys
import warnings
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from eltwise.arrays import pool
from eltwise.arrays.cpython import capsule_entry
from eltwise.arrays.frame import READERS, Reader
from eltwise.arrays.library import Block, Place, unsupported_type
from eltwise.arrays.ndarray import Array, in_native_order, numpy_type
from eltwise.backends.cpu import runtime
from eltwise.errors import ArgumentTypeError, DeviceError
from eltwise.graph.dtypes import BOOL, NUMBER, STORED, DType, promote
from eltwise.plan.layout import Layout, Shape

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
TORCH_TYPES: dict[DType, torch.dtype] = {own: getattr(torch, name) for name, own in STORED.items()}
OWN_TYPES = {theirs: own for own, theirs in TORCH_TYPES.items()}

# What Inductor allocates with: a third of the cost of `torch.empty_strided`.
_empty_strided = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
_DESCRIBE_WITHOUT_SYNC = 5  # its place in version 1 of DLPackExchangeAPI
_TYPICAL_SIZE = 5040
_Storage = tuple[torch.UntypedStorage, int]  # with the address of its C++ object

# Each is false unless something stands between a call and the tensors' memory.
_INTERCEPTIONS: tuple[Callable[[], object], ...] = (
    torch._C._are_functorch_transforms_active,
    torch._C._len_torch_dispatch_stack,
    partial(vars(_python_dispatch).get, "_is_in_torch_dispatch_mode"),  # before dispatch too
    torch._C._is_tracing,
)
_forward_mode_level: Callable[[], Any] = partial(vars(forward_ad).get, "_current_level")


def is_intercepted() -> bool:
    """Whether a mode, a tracer or a `torch.func` transform must see what is done to tensors."""
    return any(probe() for probe in _INTERCEPTIONS)


def in_forward_mode() -> bool:
    return bool(_forward_mode_level() >= 0)


@cache
def has_kernels(device: torch.device) -> bool:
    if device.type != "cuda" or torch.version.hip:  # ROCm calls its devices that too
        return device.type == "cpu"
    from eltwise.backends.gpu import cuda

    try:
        cuda.device(device.index or 0)
    except DeviceError as error:
        warnings.warn(f"Ops on {device} are replayed, unfused: {error}", stacklevel=2)
        return False
    return True


def is_in_memory(tensor: torch.Tensor) -> bool:
    """Whether a kernel can work on the tensor's own memory."""
    if type(tensor) not in PLAIN_TYPES or not torch._C._has_storage(tensor):
        return False
    return (tensor.is_cpu or has_kernels(tensor.device)) and not torch._is_functional_tensor(tensor)


def materialized(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy if its memory does not hold its values."""
    is_zero = type(tensor) in PLAIN_TYPES and tensor._is_zerotensor()
    return tensor.clone() if is_zero or tensor.is_neg() else tensor


class TorchRules:
    """What holds for tensors on any device."""

    device = "cpu"
    mark_written: Callable[[Any], None] | None = staticmethod(
        torch.autograd.graph.increment_version
    )

    def is_array(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def is_number(self, value: object) -> bool:
        return type(value) in (float, int, torch.SymFloat, torch.SymInt)

    def layout(self, array: torch.Tensor, name: str) -> Layout:
        dtype = OWN_TYPES.get(array.dtype)
        if dtype is None:
            raise unsupported_type(name, array.dtype, "to")
        if array.layout is not torch.strided or array.is_nested:
            raise ArgumentTypeError(
                f"`{name}` is sparse or nested. Pass its values, or a dense copy."
            )
        shape, strides = (tuple(map(_decidable, sizes)) for sizes in (array.shape, array.stride()))
        return Layout(shape, tuple(stride * dtype.size for stride in strides), dtype)

    def is_writeable(self, array: torch.Tensor) -> bool:
        return True

    def address(self, array: torch.Tensor) -> int:
        return array.data_ptr()

    def default_float(self, arrays: Collection[Layout]) -> DType:
        floats = [array for array in arrays if array.dtype.is_float]
        deciding = [array for array in floats if array.shape] or floats
        if not deciding:
            return OWN_TYPES[torch.get_default_dtype()]
        return promote(*(array.dtype for array in deciding))

    def arithmetic_type(self, array: Layout, arrays: Collection[Layout]) -> DType:
        """Neither an integer tensor nor a 0-d one widens a float tensor that has axes."""
        if array.dtype is BOOL or (array.dtype.is_float and array.shape):
            return array.dtype
        has_rival = any(other.dtype.is_float and other.shape for other in arrays)
        return array.dtype if array.dtype.is_float and not has_rival else NUMBER

    def upload(self, array: Array) -> torch.Tensor:
        # As bytes, since PyTorch does not take NumPy's bfloat16.
        native = in_native_order(array)
        tensor = torch.empty(array.shape, dtype=getattr(torch, native.dtype.name), device="cpu")
        _bytes_of(tensor).numpy()[:] = native.reshape(-1).view(np.uint8)
        return tensor.to(self.device)

    def download(self, array: torch.Tensor) -> Array:
        raw = _bytes_of(materialized(array.detach()).to("cpu", copy=True)).numpy()
        return raw.view(numpy_type(self.layout(array, "array").dtype)).reshape(array.shape)

    def block(self, nbytes: int) -> Block:
        fresh = partial(torch.empty, nbytes, dtype=torch.uint8, device=self.device)
        kept = _storage_of(_allocated(fresh))
        return lambda layout: _tensor_in(nbytes, *geometry(layout), kept)


class _Torch(TorchRules):
    def allocator(self, layout: Layout) -> Callable[[], torch.Tensor]:
        fresh = partial(_empty_strided, *geometry(layout))
        size = layout.nbytes  # exactly, since saving a tensor writes its whole storage
        if size < pool.SMALLEST_POOLED:
            return fresh

        def make() -> tuple[_Storage, torch.Tensor]:
            pool.forget(TORCH, _is_spoilt)
            tensor = _allocated(fresh)
            return _storage_of(tensor), tensor

        reuse = partial(_tensor_in, size, *geometry(layout))
        return partial(pool.allocate, TORCH, size, reuse, make)

    def synchronize(self) -> None:
        """A call on the CPU has finished by the time it returns."""


TORCH: Place = _Torch()


class OutOfMemoryError(MemoryError, torch.OutOfMemoryError):
    """Handlers that are written for Python and for PyTorch both catch it."""


def _allocated(fresh: Callable[[], torch.Tensor]) -> torch.Tensor:
    try:
        return fresh()
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise OutOfMemoryError(*error.args) from None
        raise


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def _storage_of(tensor: torch.Tensor) -> _Storage:
    storage = tensor.untyped_storage()
    return storage, storage._cdata


def _tensor_in(
    size: int, shape: Shape, strides: Shape, dtype: torch.dtype, block: _Storage
) -> torch.Tensor | None:
    """None if anyone can still reach the storage."""
    storage, handle = block
    if sys.getrefcount(storage) != pool.REFERENCES_WHEN_FREE:
        return None
    if torch._C._storage_Use_Count(handle) != 1 or _is_spoilt(size, block):
        return None
    if storage.is_cuda:
        return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, 0, shape, strides)
    tensor: torch.Tensor = _empty_strided((0,), (1,), dtype).set_(storage, 0, shape, strides)
    return tensor


def _decidable(size: Any) -> Any:
    """A size that depends on data, as that of `x[x > 0]` does, is planned as a typical one."""
    if not isinstance(size, torch.SymInt) or size.node.has_hint():
        return size
    expression = size.node.expr
    return int(expression.subs(dict.fromkeys(expression.free_symbols, _TYPICAL_SIZE)))


def geometry(layout: Layout) -> tuple[tuple[int, ...], tuple[int, ...], torch.dtype]:
    strides = tuple(stride // layout.dtype.size for stride in layout.strides)
    return layout.shape, strides, TORCH_TYPES[layout.dtype]


def _is_spoilt(size: int, block: _Storage) -> bool:
    """Whether a user has shared, resized or exported the storage, which is then theirs for good."""
    storage, _ = block
    is_shared = storage.is_shared() and not storage.is_cuda  # which always claims to be
    return is_shared or storage.nbytes() != size or not storage.resizable()


def connect() -> None:
    """Let the native entry read tensors, and run their kernels on PyTorch's threads."""
    exchange = torch.Tensor.__dlpack_c_exchange_api__
    describe = capsule_entry(exchange, b"dlpack_exchange_api", _DESCRIBE_WITHOUT_SYNC)
    probes = (operator.attrgetter("requires_grad"), torch.Tensor.is_neg)
    state: Any = (
        *_INTERCEPTIONS,
        _forward_mode_level,
        torch.is_grad_enabled,
        torch.get_default_dtype,
    )
    reader = Reader(describe, probes, state, torch.get_num_threads)
    READERS.update(dict.fromkeys(PLAIN_TYPES, reader))
    # A symbol is looked for in what a library links to as well, so this finds PyTorch's own copy.
    runtime.borrow_openmp(ctypes.CDLL(torch._C.__file__))

"""NumPy's arrays and types in eltwise's terms, and the array-likes that NumPy users pass."""

import array as stdlib_array
import sys
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eltwise.arrays import pool
from eltwise.arrays.library import Block, Place, unsupported_type
from eltwise.errors import ArgumentTypeError
from eltwise.graph.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, NUMBER, STORED, DType, promote
from eltwise.plan.layout import Layout, Shape

Array = NDArray[Any]
_CONVERTIBLE = (np.ndarray, np.generic, list, range, memoryview, stdlib_array.array)
_SETTINGS = (bool, str, type(None))
_PAGE = 4096
_Pages = tuple[Array, int]  # some memory, and where its first whole page starts


@lru_cache(maxsize=64)
def _stored(dtype: np.dtype[Any]) -> DType | None:
    return STORED.get(dtype.name)


@lru_cache
def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype is BFLOAT16:
        try:
            import ml_dtypes  # noqa: F401 - it teaches NumPy the name
        except ImportError:
            raise ArgumentTypeError(
                "NumPy needs ml_dtypes for bfloat16: pip install ml_dtypes."
            ) from None
    return np.dtype(dtype.name)


class NumPyRules:
    """For every library whose arrays have NumPy's attributes and promote as NumPy's do."""

    mark_written: Callable[[Any], None] | None = None

    def is_number(self, value: object) -> bool:
        return type(value) in (float, int)

    def layout(self, array: Any, name: str) -> Layout:
        dtype = _stored(array.dtype)
        if dtype is None:
            raise unsupported_type(name, array.dtype, "astype")
        return Layout(array.shape, array.strides, dtype, not array.dtype.isnative)

    def default_float(self, arrays: Collection[Layout]) -> DType:
        widest = promote(*(array.dtype for array in arrays if array.dtype.is_float))
        return FLOAT64 if widest is NUMBER else widest

    def arithmetic_type(self, array: Layout, arrays: Collection[Layout]) -> DType:
        if array.dtype.is_float or array.dtype is BOOL:
            return array.dtype
        if array.dtype.bits == 8:  # every float type holds it
            return NUMBER
        return promote(self.default_float(arrays), FLOAT32 if array.dtype.bits == 16 else FLOAT64)


class _NumPy(NumPyRules):
    device = "cpu"

    def is_array(self, value: object) -> bool:
        return type(value) is np.ndarray

    def is_writeable(self, array: Array) -> bool:
        return array.flags.writeable

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def allocator(self, layout: Layout) -> Callable[[], Array] | None:
        if layout.nbytes < pool.SMALLEST_POOLED:
            return None
        # Rounded up by at most an eighth, so that similar shapes share blocks.
        size = layout.nbytes + -layout.nbytes % (1 << layout.nbytes.bit_length() - 4)
        reuse = partial(_array_in, layout.shape, numpy_type(layout.dtype), layout.strides)

        def make() -> tuple[_Pages, Array | None]:
            pages = _reserve(size)
            return pages, reuse(pages)

        return partial(pool.allocate, NUMPY, size, reuse, make)

    def upload(self, array: Array) -> Array:
        return np.array(array)

    def download(self, array: Array) -> Array:
        return array

    def synchronize(self) -> None:
        """A call on the CPU has finished by the time it returns."""

    def block(self, nbytes: int) -> Block:
        pages = _reserve(nbytes)
        return lambda item: _array_in(item.shape, numpy_type(item.dtype), item.strides, pages)


NUMPY: Place = _NumPy()


def _reserve(nbytes: int) -> _Pages:
    memory = np.empty(nbytes + _PAGE, np.uint8)
    return memory, -memory.ctypes.data % _PAGE


def _array_in(shape: Shape, dtype: np.dtype[Any], strides: Shape, pages: _Pages) -> Array | None:
    """NumPy makes every view of a view refer to the memory's owner, so the owner's reference count
    tells whether anyone can still reach it."""
    memory, start = pages
    is_free = sys.getrefcount(memory) == pool.REFERENCES_WHEN_FREE
    return np.ndarray(shape, dtype, memory, start, strides) if is_free else None


def in_native_order(array: Array) -> Array:
    """Dense, in C order, and in this machine's byte order."""
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def as_plain(value: Any, name: str) -> Any:
    """An array-like as a plain array, a real number as a float, and anything else unchanged."""
    if type(value) is int and value.bit_length() > 1023:
        raise ArgumentTypeError(f"`{name}` is an integer too large for a float.")
    if type(value) in (np.ndarray, float, int) or isinstance(value, _SETTINGS):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    overrides = getattr(type(value), "__array_ufunc__", np.ndarray.__array_ufunc__)
    if isinstance(value, _CONVERTIBLE) and overrides is np.ndarray.__array_ufunc__:
        try:
            return np.asarray(value)
        except ValueError as error:
            raise ArgumentTypeError(f"`{name}` is not a rectangular array: {error}") from None
    if isinstance(value, Real):
        return float(value)
    kind = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
    if isinstance(shape := getattr(value, "shape", ()), tuple) and shape:
        raise ArgumentTypeError(
            f"`{name}` is a {kind}, and converting it could lose what it carries besides its "
            f"values. If nothing else matters, pass numpy.asarray({name})."
        )
    raise ArgumentTypeError(
        f"`{name}` is a {kind}. Pass an array, a real number, a string, a boolean or None, or name "
        "the parameter in fuse(static=...)."
    )


def is_masked(value: object) -> bool:
    masked = sys.modules.get("numpy.ma")  # nobody holds a masked array before that is imported
    return masked is not None and isinstance(value, masked.MaskedArray)

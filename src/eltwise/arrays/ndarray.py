"""NumPy's arrays and types in eltwise's terms, and the array-likes that NumPy users pass."""

import array as stdlib_array
import sys
from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eltwise.errors import ArgumentTypeError
from eltwise.graph.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, NUMBER, STORED, DType, promote
from eltwise.plan.layout import Layout

Array = NDArray[Any]
_CONVERTIBLE = (np.ndarray, np.generic, list, range, memoryview, stdlib_array.array)


@lru_cache(maxsize=64)
def _stored(dtype: np.dtype[Any]) -> DType | None:
    return STORED.get(dtype.name)


def layout_of(value: Array, name: str) -> Layout:
    dtype = _stored(value.dtype)
    if dtype is None:
        raise ArgumentTypeError(
            f"`{name}` has type {value.dtype}, which is not supported. Convert it with astype to "
            "float32, float64, float16, bfloat16, an integer type or bool."
        )
    return Layout(value.shape, value.strides, dtype, not value.dtype.isnative)


@lru_cache
def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype is not BFLOAT16:
        named: np.dtype[Any] = np.dtype(dtype.name)
        return named
    try:
        import ml_dtypes
    except ImportError:
        raise ArgumentTypeError(
            "NumPy needs ml_dtypes for bfloat16: pip install ml_dtypes."
        ) from None
    return np.dtype(ml_dtypes.bfloat16)


def default_float(stored: Sequence[DType]) -> DType:
    """The type of a result that no float array decides, in a call on arrays of these types."""
    widest = promote(*(dtype for dtype in stored if dtype.is_float))
    return FLOAT64 if widest is NUMBER else widest


def arithmetic_type(dtype: DType, default: DType) -> DType:
    """The float type as which an array takes part in NumPy's promotion."""
    if dtype.is_float or dtype is BOOL:
        return dtype
    return promote(default, {8: NUMBER, 16: FLOAT32}.get(dtype.bits, FLOAT64))


def is_plain(value: object) -> bool:
    """Whether the native entry reads this as an operand."""
    return type(value) in (np.ndarray, float, int)


def as_plain(value: Any, name: str) -> Any:
    """An array-like as a plain array, a real number as a float, and anything else unchanged."""
    if type(value) is int and value.bit_length() > 1023:
        raise ArgumentTypeError(f"`{name}` is an integer too large for a float.")
    if is_plain(value) or isinstance(value, bool | str | type | np.dtype | None):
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
    if hasattr(value, "shape"):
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


def overlap(a: Array, b: Array) -> bool:
    """Whether two arrays share an element; true too where that is very hard to decide."""
    return bool(np.may_share_memory(a, b, max_work=100_000))  # type: ignore[arg-type]


def copy_with_strides(value: Array) -> Array:
    """A copy that a program planned for the original can read."""
    low, high = layout_of(value, "").span()
    copy = np.ndarray(value.shape, value.dtype, np.empty(high - low, np.uint8), -low, value.strides)
    copy[...] = value
    return copy

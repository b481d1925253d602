"""Element types, and how they combine."""

import math
from functools import reduce
from typing import Any, Literal

import numpy as np

from eltwise import registry


class DType:
    """An element type. Instances are singletons."""

    __slots__ = ("bits", "is_float", "kind", "name", "precision", "size")

    def __init__(
        self,
        name: str,
        kind: Literal["float", "int", "uint", "bool"],
        bits: int,
        precision: int = 0,
    ) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.size = bits // 8
        self.is_float = kind == "float"
        self.precision = precision  # significant bits of a float, the hidden one included

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        """So that a formula can ask `x.dtype == np.float16`."""
        return other is self or (type(other) is not DType and stored_type(other) is self)

    __hash__ = object.__hash__

    @property
    def dtype(self) -> "np.dtype[Any]":
        """So that NumPy takes this as a type, as in `np.finfo(x.dtype)`."""
        return np.dtype("float64" if self is NUMBER else self.name)

    @property
    def max_exponent(self) -> int:
        """Exponent of the largest finite value, which is also the exponent field's bias."""
        return (1 << (self.bits - self.precision - 1)) - 1

    @property
    def tiny(self) -> float:
        """The smallest normal value."""
        return math.ldexp(1.0, 1 - self.max_exponent)

    @property
    def max(self) -> float:
        """The largest finite value."""
        return math.ldexp(2.0 - self.eps, self.max_exponent)

    @property
    def eps(self) -> float:
        """The gap between 1 and the next value."""
        return math.ldexp(1.0, 1 - self.precision)

    def round(self, value: float) -> float:
        """The nearest value of this float type, whatever the caller's floating-point mode."""
        if self.bits == 64 or not math.isfinite(value):
            return value
        if abs(value) >= math.ldexp(2.0 - self.eps / 2, self.max_exponent):
            return math.copysign(math.inf, value)
        last_place = max(math.frexp(value)[1], 2 - self.max_exponent) - self.precision
        return math.copysign(math.ldexp(round(math.ldexp(value, -last_place)), last_place), value)


BOOL = DType("bool", "bool", 8)
FLOAT16 = DType("float16", "float", 16, 11)
BFLOAT16 = DType("bfloat16", "float", 16, 8)
FLOAT32 = DType("float32", "float", 32, 24)
FLOAT64 = DType("float64", "float", 64, 53)
# A Python number: as precise as float64, but it takes the type of any array that it meets.
NUMBER = DType("number", "float", 64, 53)
INT = {bits: DType(f"int{bits}", "int", bits) for bits in (8, 16, 32, 64)}
UINT = {bits: DType(f"uint{bits}", "uint", bits) for bits in (8, 16, 32, 64)}

STORED = {
    dtype.name: dtype
    for dtype in (FLOAT32, FLOAT64, FLOAT16, BFLOAT16, BOOL, *INT.values(), *UINT.values())
}


def stored_type(spec: Any) -> DType | None:
    """The type that a name, a host's type or a traced value's `dtype` stands for."""
    if spec is None or isinstance(spec, DType):
        return spec
    registry.load_hosts()
    try:
        name = registry.TYPE_NAMES.get(spec, spec)
        return STORED.get(name) or STORED.get(np.dtype(name).name)
    except (TypeError, ValueError):
        return None


def promote(*dtypes: DType) -> DType:
    """The type of arithmetic on these types. Booleans count as the numbers 0 and 1."""
    return reduce(_promote_pair, dtypes, NUMBER)


def _promote_pair(a: DType, b: DType) -> DType:
    if a is b or b is NUMBER or b is BOOL:
        return a
    if a is NUMBER:
        return b
    if a.bits == b.bits:  # float16 with bfloat16: neither holds the other
        return FLOAT32
    return a if a.bits > b.bits else b


def compute_type(*dtypes: DType) -> DType:
    """The type in which a call on values of these types does its arithmetic."""
    widest = promote(*dtypes)
    return FLOAT32 if widest.bits < 64 else FLOAT64

"""NumPy functions that trace, but are not spelt like a built-in or do not take its arguments."""

import math
import operator
from typing import Any

from eltwise.graph import primitives as prim
from eltwise.graph.symbol import (
    NUMPY_NAMES,
    Symbol,
    UntraceableError,
    Value,
    as_node,
    convert,
    where,
)
from eltwise.ops.selection import clamp_like_hosts
from eltwise.ops.views import split


def _full_like(a: Symbol, fill_value: Value, dtype: Any = None) -> Symbol:
    filled = prim.shaped_like(convert(fill_value, a.dtype), a)
    return filled if dtype is None else filled.astype(dtype)


def _clip(
    a: Value, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    return clamp_like_hosts(a, low, high)


def _select(condlist: list[Value], choicelist: list[Value], default: Value = 0) -> Value:
    for condition, choice in zip(reversed(condlist), reversed(choicelist), strict=True):
        default = where(condition, choice, default)
    return default


def _nan_to_num(
    x: Symbol, copy: bool = True, nan: Value = 0.0, posinf: Any = None, neginf: Any = None
) -> Symbol:
    largest = prim.as_float(x).dtype.max
    finite = where(x == -math.inf, -largest if neginf is None else neginf, where(x != x, nan, x))
    result = where(x == math.inf, largest if posinf is None else posinf, finite)
    return result if copy else x.update(result)


def _split(ary: Symbol, indices_or_sections: Any, axis: int = 0) -> tuple[Symbol, ...]:
    if isinstance(indices_or_sections, list | tuple):
        raise UntraceableError("splits at given indices", "Give a number of equal pieces.")
    return split(ary, indices_or_sections, axis=axis)


def _on_symbols(function: Any) -> Any:
    return lambda *args: function(*(Symbol(as_node(arg)) for arg in args))


NUMPY_NAMES.update(
    zeros_like=lambda a, dtype=None: _full_like(a, 0, dtype),
    ones_like=lambda a, dtype=None: _full_like(a, 1, dtype),
    full_like=_full_like,
    astype=Symbol.astype,
    clip=_clip,
    select=_select,
    nan_to_num=_nan_to_num,
    split=_split,
    heaviside=_on_symbols(
        lambda x, at_zero: where(x == 0, at_zero, NUMPY_NAMES["sign"](prim.maximum(x, 0)))
    ),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    bitwise_and=_on_symbols(operator.and_),
    bitwise_or=_on_symbols(operator.or_),
    bitwise_xor=_on_symbols(operator.xor),
    invert=operator.invert,
)

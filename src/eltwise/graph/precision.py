"""Which types a graph's arithmetic must hold."""

from functools import lru_cache

from eltwise.graph.dtypes import FLOAT64, DType
from eltwise.graph.node import Node, topological


@lru_cache(maxsize=256)
def arithmetic_types(roots: tuple[Node, ...]) -> frozenset[DType]:
    """The floats that are computed with, and float64 if float32 would confuse integers."""
    order = topological(roots)
    used = {arg for item in order if item.op not in ("convert", "as_number") for arg in item.args}
    types = {item.dtype for item in (*roots, *used) if item.dtype.is_float}
    has_wide_integers = any(not item.dtype.is_float and item.dtype.bits >= 32 for item in order)
    return frozenset(types | {FLOAT64} if has_wide_integers else types)

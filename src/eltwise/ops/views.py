"""Reading an array in pieces inside a formula."""

import operator

from eltwise.errors import ArgumentError, ArgumentTypeError, TraceError
from eltwise.graph.node import Part, node
from eltwise.graph.symbol import Symbol, as_node
from eltwise.graph.trace import is_tracing


def split(
    x: Symbol, parts: int, *, interleaved: bool = False, axis: int = -1
) -> tuple[Symbol, ...]:
    """Inside a formula, `parts` equal pieces of an axis: adjacent, or interleaved.

    Nothing is copied, and the gradient of a packed array is written packed.
    """
    if not is_tracing():
        raise TraceError("split works inside a formula. Outside one, use numpy.split or slices.")
    if not all(hasattr(value, "__index__") for value in (parts, axis)):
        raise ArgumentTypeError(f"The parts and axis of a split are whole numbers: {parts, axis}.")
    whole, count, axis = as_node(x), operator.index(parts), operator.index(axis)
    if count < 1:
        raise ArgumentError(f"split needs `parts` of at least 1, not {count}.")
    pieces = (Part(piece, count, bool(interleaved), axis) for piece in range(count))
    values = [Symbol(node("part", (whole,), whole.dtype, piece)) for piece in pieces]
    return x.views(values) if isinstance(x, Symbol) else tuple(values)

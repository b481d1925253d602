"""Gated units. Each takes two arrays, or one that holds both halves along `dim`."""

from eltwise.errors import ArgumentTypeError
from eltwise.graph import primitives as prim
from eltwise.graph.symbol import Symbol, as_node
from eltwise.ops.define import Bound, builtin
from eltwise.ops.rectifiers import relu
from eltwise.ops.selection import clamp
from eltwise.ops.smooth import gelu, silu
from eltwise.ops.views import split

_gated_unit = builtin(Bound.ACTIVATION, static=("dim",))


def _halves(x: Symbol, other: Symbol | None, dim: int, interleaved: bool) -> tuple[Symbol, ...]:
    if other is None:
        return split(x, 2, interleaved=interleaved, axis=dim)
    # PyTorch takes the axis in this place, and as a factor it would be silently wrong.
    if x.is_array and not Symbol(as_node(other)).is_array:
        raise ArgumentTypeError("the second half must be an array. For an axis, write dim=.")
    return x, other


@_gated_unit
def glu(
    x: Symbol, gate: Symbol | None = None, *, dim: int = -1, interleaved: bool = False
) -> Symbol:
    """`x * sigmoid(gate)`. Packed, the gate is the second half."""
    return prim.gate(*_halves(x, gate, dim, interleaved))


@_gated_unit
def swiglu(
    x: Symbol,
    up: Symbol | None = None,
    *,
    limit: Symbol | None = None,
    dim: int = -1,
    interleaved: bool = False,
) -> Symbol:
    """`silu(x) * up`. A `limit` first clamps x from above, and `up` on both sides."""
    gate, value = _halves(x, up, dim, interleaved)
    if limit is not None:
        gate, value = clamp(gate, max=limit), clamp(value, -limit, limit)
    return silu(gate) * value  # type: ignore[no-any-return]


@_gated_unit
def geglu(
    x: Symbol,
    up: Symbol | None = None,
    *,
    approximate: str = "none",
    dim: int = -1,
    interleaved: bool = False,
) -> Symbol:
    """`gelu(x, approximate) * up`."""
    gate, value = _halves(x, up, dim, interleaved)
    return gelu(gate, approximate) * value  # type: ignore[no-any-return]


@_gated_unit
def reglu(
    x: Symbol, up: Symbol | None = None, *, dim: int = -1, interleaved: bool = False
) -> Symbol:
    """`relu(x) * up`. The slope at x = 0 is 0."""
    gate, value = _halves(x, up, dim, interleaved)
    return relu(gate) * value  # type: ignore[no-any-return]

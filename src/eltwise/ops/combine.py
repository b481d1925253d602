"""Two scaled inputs, combined and activated."""

from collections.abc import Callable

from eltwise.errors import ArgumentError
from eltwise.graph import primitives as prim
from eltwise.graph.primitives import only_where, with_slopes
from eltwise.graph.symbol import Symbol, Value
from eltwise.ops.define import Bound, builtin, choose
from eltwise.ops.rectifiers import relu, relu6

_ACTIVATIONS: dict[str, Callable[[Symbol], Symbol]] = {
    "identity": lambda z: z,
    "relu": relu,
    "relu6": relu6,
    "tanh": prim.tanh,
    "sigmoid": prim.sigmoid,
}


def _first_if_tied(a: Symbol, b: Symbol) -> Symbol:
    return with_slopes(prim.maximum(a, b), (a, only_where(~(a < b))), (b, only_where(a < b)))


@builtin(Bound.ACTIVATION)
def combine(
    a: Symbol,
    b: Symbol,
    op: str = "sum",
    coeffs: tuple[Value, Value] = (1.0, 1.0),
    activation: str = "identity",
) -> Symbol:
    """`activation(op(c₁ a, c₂ b))` for `coeffs=(c₁, c₂)`. A tie in "max" goes to a.

    `op` is "sum", "prod" or "max"; `activation` is "identity", "relu", "relu6", "tanh" or
    "sigmoid".
    """
    if (
        not isinstance(coeffs, tuple)
        or len(coeffs) != 2
        or not all(isinstance(c, Symbol) for c in coeffs)
    ):
        raise ArgumentError(
            "`coeffs` must be a pair of numbers, one for each input, as in (1.0, 1.0)."
        )
    first, second = coeffs
    combinations = {
        "sum": first * a + second * b,
        "prod": first * second * a * b,
        "max": _first_if_tied(first * a, second * b),
    }
    return choose("activation", activation, _ACTIVATIONS)(choose("op", op, combinations))

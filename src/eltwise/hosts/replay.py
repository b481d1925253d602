"""A graph in the operations that every array library has, for a host to evaluate by its own."""

import math
from collections.abc import Callable, Collection

from eltwise.backends.lower import with_machine_types
from eltwise.graph import primitives as prim
from eltwise.graph.derive import values_only
from eltwise.graph.dtypes import FLOAT32, NUMBER, compute_type
from eltwise.graph.node import Node, rewrite, with_args
from eltwise.graph.precision import arithmetic_types
from eltwise.graph.symbol import Symbol, where
from eltwise.locking import COMPILE_LOCK

_FAR = 1000  # where an exponential has reached its limit in every type

# What NumPy, and so every host, calls the operations on conditions.
LOGICAL = {name: f"logical_{name}" for name in ("and", "or", "xor", "not")}


def _decay(x: Symbol) -> Symbol:
    """exp(-|x|), in a form that has a slope at 0 for a host that differentiates it."""
    return prim.exp(where(x < 0, x, -x))


def _sech_squared(x: Symbol) -> Symbol:
    decay = _decay(x + x)
    return 4 * decay / ((1 + decay) * (1 + decay))


def _gate(value: Symbol, x: Symbol) -> Symbol:
    return where(x < math.log(x.dtype.tiny), 0, value) * prim.sigmoid(x)


def _mish_terms(x: Symbol) -> tuple[Symbol, Symbol]:
    """e = exp(x) and n = e (e + 2). Then tanh(softplus(x)) is n / (n + 2), which is 1 from 21."""
    e = prim.exp(prim.minimum(x, 21))
    return e, e * (e + 2)


def _mish(x: Symbol) -> Symbol:
    _, n = _mish_terms(x)
    return prim.maximum(x, -_FAR) * (n / (n + 2))


def _mish_slope(x: Symbol) -> Symbol:
    e, n = _mish_terms(x)
    near = prim.minimum(prim.maximum(x, -_FAR), 21)
    return (n * (n + 2) + 4 * near * (e * (e + 1))) / ((n + 2) * (n + 2))


_COMPOSITES: dict[str, Callable[..., Symbol]] = {
    "fma": lambda a, b, c: a * b + c,
    "expm1_minus_x": lambda x: prim.expm1(x) - prim.minimum(x, _FAR),
    "tanhshrink": lambda x: x - prim.tanh(x),
    "sech_squared": _sech_squared,
    "softplus_excess": lambda x: prim.log1p(_decay(x)),
    "gaussian": lambda x: prim.exp(-x * x),
    "bell": lambda x: prim.exp(-0.5 * x * x),
    "normal_cdf": lambda x: 0.5 * prim.erfc(x * -math.sqrt(0.5)),
    "sigmoid_complement": lambda x: prim.sigmoid(-x),
    "gate": _gate,
    "mish": _mish,
    "mish_slope": _mish_slope,
}


def in_common_operations(outputs: tuple[Node, ...], own: Collection[str] = ()) -> tuple[Node, ...]:
    """The values with machine types, and with none of our building blocks but the host's `own`."""

    def spelt_out(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op in _COMPOSITES and old.op not in own:
            return _COMPOSITES[old.op](*map(Symbol, args)).node
        return with_args(old, args)

    with COMPILE_LOCK:
        compute = compute_type(*arithmetic_types(outputs) - {NUMBER} or [FLOAT32])
        typed = with_machine_types(values_only(outputs, keep_detach=True), compute)
        return rewrite(typed, spelt_out)

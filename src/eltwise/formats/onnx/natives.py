"""The built-ins that are written as one of ONNX's own operators."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from eltwise.formats.patterns import Pattern
from eltwise.graph import primitives as prim
from eltwise.graph.dtypes import FLOAT32, DType
from eltwise.graph.primitives import maximum
from eltwise.graph.symbol import Symbol, Value, apply, rounded_like
from eltwise.op import CATALOGUE


def native(kind: str, *operands: Value, **attributes: Any) -> Symbol:
    """An ONNX operator as a node: its `op` is capitalised, and `attr` pairs its attributes."""
    return apply(kind, *operands, attr=tuple(attributes.items()))


def _gelu(approximate: str) -> tuple[Pattern, Callable[..., Symbol]]:
    pattern = Pattern(partial(CATALOGUE["gelu"], approximate=approximate))
    return pattern, lambda x: native("Gelu", maximum(x, -40), approximate=approximate)


def _silu(x: Symbol) -> Symbol:
    return (near := maximum(x, -1000)) * prim.sigmoid(near)


def _clip(x: Symbol, low: float, high: float, *, rounded: bool = False) -> Symbol | None:
    if not low <= high:  # Clip would ignore a NaN
        return None
    return native("Clip", x, *(rounded_like(b, x) if rounded else b for b in (low, high)))


# Built-ins that ONNX has, or nearly: a bound on x keeps `inf * 0` out of the runtime's formula.
_ANY_TYPE: Mapping[Pattern, Callable[..., Symbol | None]] = {
    Pattern(CATALOGUE["relu"]): partial(native, "Relu"),
    Pattern(CATALOGUE["sign"]): partial(native, "Sign"),
    Pattern(CATALOGUE["silu"]): _silu,
    Pattern(CATALOGUE["relu6"]): lambda x: native("Clip", x, 0, 6),
    Pattern(CATALOGUE["clamp"], 1, 2): _clip,
    Pattern(CATALOGUE["hardtanh"], 1, 2): partial(_clip, rounded=True),
}
# Attributes are float32, so these would cost float64 its digits.
_SINGLE: Mapping[Pattern, Callable[..., Symbol | None]] = {
    **_ANY_TYPE,
    **dict(map(_gelu, ("none", "tanh"))),
    Pattern(CATALOGUE["leaky_relu"], 1, 1): lambda x, slope: (
        native("LeakyRelu", x, alpha=slope) if slope else native("Relu", x)
    ),
    Pattern(CATALOGUE["elu"], 1, 1): lambda x, alpha: native("Elu", x, alpha=alpha),
    Pattern(CATALOGUE["celu"], 1, 1): lambda x, alpha: (
        native("Celu", x, alpha=alpha) if alpha > 0 else None
    ),
    Pattern(CATALOGUE["selu"]): partial(native, "Selu"),
    Pattern(CATALOGUE["softplus"]): partial(native, "Softplus"),
    Pattern(CATALOGUE["logsigmoid"]): lambda x: -native("Softplus", -x),
    Pattern(CATALOGUE["softsign"]): lambda x: native("Softsign", native("Clip", x, -1e18, 1e18)),
    Pattern(CATALOGUE["hardsigmoid"]): partial(native, "HardSigmoid", alpha=1 / 6, beta=0.5),
    Pattern(CATALOGUE["hardswish"]): lambda x: native("HardSwish", maximum(x, -3)),
    Pattern(prim.mish): lambda x: native("Mish", maximum(x, -1000)),
}


def builtins_for(compute: DType) -> Mapping[Pattern, Callable[..., Symbol | None]]:
    return _SINGLE if compute is FLOAT32 else _ANY_TYPE

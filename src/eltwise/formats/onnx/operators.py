"""ONNX's element-wise operators as ops. ONNX states no slopes, so they have our built-ins'."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from eltwise.errors import FormatError
from eltwise.formats import variadic
from eltwise.formats.model import Meaning
from eltwise.graph import primitives as prim
from eltwise.graph.dtypes import FLOAT32
from eltwise.graph.symbol import Symbol, Value, where
from eltwise.op import CATALOGUE, Op, fuse
from eltwise.ops.views import split

NEWEST_VERSION = 29  # an operator that was revised later may mean something else

_SAME_NAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Equal Erf Exp Expm1 Floor GeGLU
    Gelu Greater HardSwish IsNaN Less Log Log1p Mish Pow Reciprocal Relu Round Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Tan Tanh Where
"""
# Their attributes are the built-in's settings.
_BUILTINS = {name: name.lower() for name in _SAME_NAME.split()} | {
    "And": "logical_and",
    "Div": "divide",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "PRelu": "leaky_relu",  # whose slope broadcasts from the last axis, unlike prelu's weight
    "Sub": "subtract",
    "Xor": "logical_xor",
}
VARIADIC = {
    "Sum": variadic.total,
    "Mean": variadic.mean,
    "Max": variadic.largest,
    "Min": variadic.smallest,
}


@fuse
def identity(x: Symbol) -> Symbol:
    return x


@fuse
def cast(x: Symbol, *, to: str) -> Symbol:
    return x.astype(to)


@fuse
def mixed_pow(x: Symbol, exponent: Symbol, *, to: str) -> Symbol:
    return prim.power(x, exponent).astype(to)


@fuse
def where_numbers(condition: Symbol, x: Symbol, other: Symbol, *, to: str) -> Symbol:
    return where(condition, x, other).astype(to)


@fuse
def hard_sigmoid(x: Symbol, *, alpha: Value, beta: Value) -> Any:
    return CATALOGUE["hardtanh"](alpha * x + beta, 0, 1)


@fuse
def scaled_elu(x: Symbol, *, alpha: Value, gamma: Value) -> Any:
    return gamma * CATALOGUE["elu"](x, alpha)


@fuse
def shrink(x: Symbol, *, lambd: Value, bias: Value) -> Symbol:
    return where(x < -lambd, x + bias, where(x > lambd, x - bias, 0))


@fuse
def thresholded_relu(x: Symbol, *, alpha: Value) -> Symbol:
    return where(x > alpha, x, 0)


@fuse
def swish(x: Symbol, *, alpha: Value) -> Symbol:
    return prim.gate(x, alpha * x)


@fuse
def swish_gate(x: Symbol, up: Symbol, *, alpha: Value) -> Any:
    return swish(x, alpha=alpha) * up


@fuse
def is_inf(x: Symbol, *, detect_negative: Value, detect_positive: Value) -> Symbol:
    return (abs(x) == math.inf) & (where(x < 0, detect_negative, detect_positive) != 0)


@fuse(static=("parts", "axis"))
def pieces(x: Symbol, *, parts: int, axis: int) -> tuple[Symbol, ...]:
    return split(x, parts, axis=axis)


@fuse(static=("start", "step", "axis"))
def every_nth(x: Symbol, *, start: int, step: int, axis: int) -> Symbol:
    return split(x, step, interleaved=True, axis=axis)[start]


Attributes = Mapping[str, Any]


def _general(op: Op, builtin: str | None = None, **usual: float) -> Callable[[Attributes], Meaning]:
    """The built-in if the attributes, which are float32, are its constants."""

    def choose(attributes: Attributes) -> Meaning:
        if builtin and attributes == {key: FLOAT32.round(value) for key, value in usual.items()}:
            return Meaning(CATALOGUE[builtin], {})
        return Meaning(op, dict(attributes))

    return choose


def _mod(attributes: Attributes) -> Meaning:
    if attributes["fmod"] not in (0, 1):
        raise FormatError(f"its `fmod` is {attributes['fmod']}. Choose 0 or 1.")
    return Meaning(CATALOGUE["fmod" if attributes["fmod"] else "remainder"], {})


_OTHERS: Mapping[str, Callable[[Attributes], Meaning]] = {
    "Cast": lambda _: Meaning(cast, {}),
    "CastLike": lambda _: Meaning(cast, {}),
    "Clip": lambda bounds: Meaning(CATALOGUE["clamp"], dict(bounds)),  # attributes up to version 10
    "Dropout": lambda _: Meaning(identity, {}),
    "HardSigmoid": _general(hard_sigmoid, "hardsigmoid", alpha=1 / 6, beta=0.5),
    "Identity": _general(identity),
    "IsInf": _general(is_inf, "isinf", detect_negative=1, detect_positive=1),
    "LeakyRelu": lambda given: Meaning(CATALOGUE["leaky_relu"], {"negative_slope": given["alpha"]}),
    "Mod": _mod,
    "Selu": _general(scaled_elu, "selu", alpha=1.6732632423543772, gamma=1.0507009873554805),
    "Shrink": _general(shrink),
    "SwiGLU": _general(swish_gate, "swiglu", alpha=1),
    "Swish": _general(swish, "silu", alpha=1),
    "ThresholdedRelu": _general(thresholded_relu),
}
ELEMENT_WISE = frozenset({*_BUILTINS, *VARIADIC, *_OTHERS})


def op_for(kind: str, attributes: Attributes) -> Meaning:
    if attributes.get("approximate", "none") not in ("none", "tanh"):
        raise FormatError(
            f"its `approximate` is {attributes['approximate']!r}. Choose none or tanh."
        )
    if kind in _BUILTINS:
        return Meaning(CATALOGUE[_BUILTINS[kind]], dict(attributes))
    if kind in VARIADIC:
        return Meaning(VARIADIC[kind], {})
    return _OTHERS[kind](attributes)

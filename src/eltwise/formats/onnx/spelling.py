"""How each operation is written with ONNX's operators, for every input including the extremes.

A node whose `op` is capitalised is an ONNX operator, with its attributes as pairs in `attr`.
"""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any

from eltwise.backends.approx import EXPANSIONS
from eltwise.backends.approx.toolkit import for_type, horner, two_sum
from eltwise.errors import FormatError
from eltwise.formats.patterns import Pattern
from eltwise.graph import primitives as prim
from eltwise.graph.dtypes import BOOL, FLOAT32, FLOAT64, DType
from eltwise.graph.node import Node, View, array, node, substitute, topological
from eltwise.graph.primitives import copysign, exp, log, log1p, maximum, minimum, sqrt
from eltwise.graph.symbol import Symbol, Value, apply, convert, rounded_like, where
from eltwise.hosts.replay import in_common_operations
from eltwise.op import CATALOGUE

OPSET = 20  # the first with Gelu

_SAME_NAME = "add sub mul div neg abs where and or xor not sqrt floor ceil exp log pow sin cos tanh"
_RENAMED = {
    **{op: op.capitalize() for op in _SAME_NAME.split()},
    "lt": "Less",
    "le": "LessOrEqual",
    "eq": "Equal",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
}
# For float64 onnxruntime lacks these (or, for sigmoid, the tail), so there they are composed.
_SINGLE_ONLY = (
    *("erf", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "asinh", "acosh", "atanh", "sigmoid"),
)


def _native(kind: str, *operands: Value, **attributes: Any) -> Symbol:
    return apply(kind, *operands, attr=tuple(attributes.items()))


def _gelu(approximate: str) -> tuple[Pattern, Callable[..., Symbol]]:
    pattern = Pattern(partial(CATALOGUE["gelu"], approximate=approximate))
    return pattern, lambda x: _native("Gelu", maximum(x, -40), approximate=approximate)


def _silu(x: Symbol) -> Symbol:
    return (near := maximum(x, -1000)) * prim.sigmoid(near)


def _clip(x: Symbol, low: float, high: float, *, rounded: bool = False) -> Symbol | None:
    if not low <= high:  # Clip would ignore a NaN
        return None
    return _native("Clip", x, *(rounded_like(b, x) if rounded else b for b in (low, high)))


# Built-ins that ONNX has, or nearly: a bound on x keeps `inf * 0` out of the runtime's formula.
_ANY_TYPE: Mapping[Pattern, Callable[..., Symbol | None]] = {
    Pattern(CATALOGUE["relu"]): partial(_native, "Relu"),
    Pattern(CATALOGUE["sign"]): partial(_native, "Sign"),
    Pattern(CATALOGUE["silu"]): _silu,
    Pattern(CATALOGUE["relu6"]): lambda x: _native("Clip", x, 0, 6),
    Pattern(CATALOGUE["clamp"], 1, 2): _clip,
    Pattern(CATALOGUE["hardtanh"], 1, 2): partial(_clip, rounded=True),
}
# Attributes are float32, so these would cost float64 its digits.
_SINGLE: Mapping[Pattern, Callable[..., Symbol | None]] = {
    **_ANY_TYPE,
    **dict(map(_gelu, ("none", "tanh"))),
    Pattern(CATALOGUE["leaky_relu"], 1, 1): lambda x, slope: (
        _native("LeakyRelu", x, alpha=slope) if slope else _native("Relu", x)
    ),
    Pattern(CATALOGUE["elu"], 1, 1): lambda x, alpha: _native("Elu", x, alpha=alpha),
    Pattern(CATALOGUE["celu"], 1, 1): lambda x, alpha: (
        _native("Celu", x, alpha=alpha) if alpha > 0 else None
    ),
    Pattern(CATALOGUE["selu"]): partial(_native, "Selu"),
    Pattern(CATALOGUE["softplus"]): partial(_native, "Softplus"),
    Pattern(CATALOGUE["logsigmoid"]): lambda x: -_native("Softplus", -x),
    Pattern(CATALOGUE["softsign"]): lambda x: _native("Softsign", _native("Clip", x, -1e18, 1e18)),
    Pattern(CATALOGUE["hardsigmoid"]): partial(_native, "HardSigmoid", alpha=1 / 6, beta=0.5),
    Pattern(CATALOGUE["hardswish"]): lambda x: _native("HardSwish", maximum(x, -3)),
    Pattern(prim.mish): lambda x: _native("Mish", maximum(x, -1000)),
}


def builtins_for(compute: DType) -> Mapping[Pattern, Callable[..., Symbol | None]]:
    return _SINGLE if compute is FLOAT32 else _ANY_TYPE


def _one(like: Symbol) -> Symbol:
    return convert(1, like.dtype)


def _copysign(x: Symbol, sign: Symbol) -> Symbol:
    size = convert(abs(x.node.attr), x.dtype) if x.node.op == "constant" else abs(x)
    return size * where(sign + 1 / sign < 0, -_one(x), 1)  # the reciprocal shows a zero's sign


def _fma(a: Symbol, b: Symbol, c: Symbol) -> Symbol:
    if a.dtype is FLOAT32:  # whose products float64 holds exactly
        wide = [convert(item, FLOAT64) for item in (a, b, c)]
        return convert(wide[0] * wide[1] + wide[2], FLOAT32)

    def halves(x: Symbol) -> tuple[Symbol, Symbol]:
        spread = x * (2.0**27 + 1)
        high = spread - (spread - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, total_lost = two_sum(product, c)
    return where(abs(total_lost + lost) < math.inf, total + (total_lost + lost), total)


def _log1p(x: Symbol) -> Symbol:
    """The quotient makes up for what the sum rounded away."""
    u = 1 + x
    return where((u == 1) | (u == math.inf), x, log(u) * (x / (u - 1)))


def _expm1_minus_x(x: Symbol) -> Symbol:
    series = horner(x, [1 / math.factorial(n) for n in range(2, for_type(x, 11, 19))])
    return where(abs(x) < 1, x * series * x, (exp(x) - 1) - minimum(x, 1000))


def _expm1(x: Symbol) -> Symbol:
    return where(abs(x) < 1, _expm1_minus_x(x) + x, exp(x) - 1)


def _log_in_base(base: int, x: Symbol) -> Symbol:
    """Whole for a power of the base, which `floor` of it relies on."""
    rough = log(x) / math.log(base)
    return where(prim.power(base, prim.rint(rough)) == x, prim.rint(rough), rough)


def _erfc(x: Symbol) -> Symbol:
    """1 - erf(x) has no tail. This is the trapezoid rule on the integral of exp(-t²) / (t² + x²).

    With the term for the poles, which counts below π / step, it errs by exp(-π² / step²).
    """
    step, count = for_type(x, (0.6875, 6), (0.5, 12))
    a = minimum(abs(x), for_type(x, 11, 28))
    total = convert(0, x.dtype)
    for t in (n * step for n in range(count, -1, -1)):
        total = total + math.exp(-t * t) * (2 if t else 1) * step / math.pi / (a * a + t * t)
    poles = where(a < math.pi / step, 2 / (exp(a * (2 * math.pi / step)) - 1), 0)
    head = prim.floor(a * 64) / 64  # its square is exact
    positive = exp(-head * head) * (exp((head - a) * (head + a)) * (a * total)) - poles
    return where(abs(x) < 0.5, 1 - _erf_near_zero(x), where(x < 0, 2 - positive, positive))


def _erf_near_zero(x: Symbol) -> Symbol:
    """Taylor's series, for |x| < 1/2."""
    terms = [(-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(for_type(x, 7, 13))]
    return x * horner(x * x, [term * 2 / math.sqrt(math.pi) for term in terms])


def _erf(x: Symbol) -> Symbol:
    return where(abs(x) < 0.5, _erf_near_zero(x), copysign(1 - prim.erfc(abs(x)), x))


def _half_exps(x: Symbol) -> tuple[Symbol, Symbol]:
    root = exp(abs(x) / 2)  # exp(x) overflows before its half does
    return 0.5 * root * root, 0.5 / root / root


def _sinh(x: Symbol) -> Symbol:
    rising, falling = _half_exps(x)
    series = horner(x * x, [1 / math.factorial(n) for n in range(1, for_type(x, 13, 21), 2)])
    return where(abs(x) < 1, x * series, copysign(rising - falling, x))


def _area(x: Symbol, excess: Symbol) -> Symbol:
    """log1p(excess), which for a large x is log(2x)."""
    return where(x > 1e9, log(x) + math.log(2), log1p(excess))


def _tanhshrink(x: Symbol) -> Symbol:
    """tanh x is x / (1 + r), for the continued fraction r = x² / (3 + x² / (5 + ...))."""
    rest = convert(0, x.dtype)
    for odd in range(for_type(x, 11, 21), 1, -2):
        rest = x * x / (odd + rest)
    return where(abs(x) < 1, x * rest / (1 + rest), x - prim.tanh(x))


def _sigmoid(x: Symbol) -> Symbol:
    decay = exp(where(x < 0, x, -x))
    return where(x < 0, decay, 1) / (1 + decay)


_COMPOSED: Mapping[str, Callable[..., Symbol]] = {
    **{op: EXPANSIONS[op] for op in ("asin", "acos", "atan", "atan2", "erfinv", "hypot")},
    "ne": lambda a, b: ~Symbol(node("eq", (a.node, b.node), BOOL)),
    "fmod": lambda a, b: _native("Mod", a, b, fmod=1),
    "trunc": lambda x: where(x < 0, -_one(x), 1) * prim.floor(abs(x)),
    "copysign": _copysign,
    "muladd": lambda a, b, c: a * b + c,
    "fma": _fma,
    "integer_power": lambda x, exponent: x * x if exponent == 2 else prim.power(x, exponent),
    "exp2": lambda x: prim.power(2, x),
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": partial(_log_in_base, 2),
    "log10": partial(_log_in_base, 10),
    "erf": _erf,
    "erfc": _erfc,
    "tan": lambda x: prim.sin(x) / prim.cos(x),
    "sinh": _sinh,
    "cosh": lambda x: Symbol.__add__(*_half_exps(x)),
    "asinh": lambda x: copysign(_area(abs(x), abs(x) + x * x / (1 + sqrt(x * x + 1))), x),
    "acosh": lambda x: where(x < 1, math.nan, _area(x, (x - 1) + sqrt((x - 1) * (x + 1)))),
    "atanh": lambda x: copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x),
    "expm1_minus_x": _expm1_minus_x,
    "tanhshrink": _tanhshrink,
    "sigmoid": _sigmoid,
}


def check_expressible(results: Sequence[Node], inputs: Container[Node]) -> None:
    for item in topological(results, lambda item: () if item in inputs else item.args):
        if item.op == "nextafter":
            raise FormatError(f"ONNX cannot express {item.op}.")


def spelt(item: Node) -> Node:
    """The node itself if it can be written, or else one with its value that is nearer to that."""
    if item.op in ("array", "constant", "convert") or item.op[0].isupper():
        return item
    args = [Symbol(arg) for arg in item.args]
    if item.op == "where" and item.dtype is BOOL:  # onnxruntime has no Where for those
        return ((args[0] & args[1]) | (~args[0] & args[2])).node
    if item.op in _RENAMED or (item.op in _SINGLE_ONLY and item.dtype is FLOAT32):
        return node(_RENAMED.get(item.op, item.op.capitalize()), item.args, item.dtype, ())
    if item.op in _COMPOSED:
        return _COMPOSED[item.op](*args, *([] if item.attr is None else [item.attr])).node
    return _as_for_any_host(item)


def _as_for_any_host(item: Node) -> Node:
    places = tuple(array(View(slot), arg.dtype) for slot, arg in enumerate(item.args))
    (common,) = in_common_operations((node(item.op, places, item.dtype, item.attr),), _COMPOSED)
    if common.op == item.op:
        raise FormatError(f"ONNX cannot express {item.op}.")
    return substitute([common], dict(zip(places, item.args, strict=True)))[0]

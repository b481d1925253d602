"""What ONNX lacks, composed of what it has, for every input including the extremes."""

import math
from collections.abc import Callable, Mapping
from functools import partial

from eltwise.backends.approx import EXPANSIONS
from eltwise.backends.approx.toolkit import for_type, horner, two_sum
from eltwise.formats.onnx.natives import native
from eltwise.graph import primitives as prim
from eltwise.graph.dtypes import BOOL, FLOAT32, FLOAT64
from eltwise.graph.node import node
from eltwise.graph.primitives import copysign, exp, log, log1p, minimum, sqrt
from eltwise.graph.symbol import Symbol, convert, where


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


COMPOSED: Mapping[str, Callable[..., Symbol]] = {
    **{op: EXPANSIONS[op] for op in ("asin", "acos", "atan", "atan2", "erfinv", "hypot")},
    "ne": lambda a, b: ~Symbol(node("eq", (a.node, b.node), BOOL)),
    "fmod": lambda a, b: native("Mod", a, b, fmod=1),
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

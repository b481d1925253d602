"""References for the arithmetic, the logic and the mathematical functions."""

import numpy as np

import eltwise as ew
from tools.accuracy import maths as m
from tools.accuracy.case import Case, Limit, magnified
from tools.accuracy.maths import constant, mp, where


def _flat(*args):
    return (0,) * len(args)


def _tie_shared(wins, loses):
    share = where(wins, 1, where(loses, 0, 0.5))
    return share, 1 - share


def _remainder(x, other):
    rest = m.fmod(x, other)
    return where(m.sign(rest) * m.sign(other) < 0, rest + other, rest)


def _power_slopes(x, exponent):
    y = m.power(x, exponent)
    nonzero = where(x == 0, 1, x)
    by_base = where(x == 0, m.power(x, where(x == 0, exponent - 1, 1)), y / nonzero)
    return where(exponent == 0, 0, exponent * by_base), where(y == 0, 0, y * m.log(nonzero))


# A static exponent stands in the formula, where it becomes multiplies.
_WRITTEN_POWER = ew.fuse(ew.pow, static="exponent")


def _whole_power(n):
    options = {"exponent": n}
    return Case("pow", lambda x: x**n, lambda x: n * x ** (n - 1), options, stand_in=_WRITTEN_POWER)


def _ratio(x, other):
    return where(x == 0, 0, x / abs(other))


def _erf_slope(x):
    return constant(2 / mp.sqrt(mp.pi), x) * m.exp(-x * x)


def _over_length(side, x, other, times):
    length = m.hypot(x, other)
    return where(length == 0, 0, side / where(length == 0, 1, length) ** times)


def _clamp_slopes(x, min, max):
    return (x >= min) & (x <= max), (x < min) & (min < max), (x > max) | (max < min)


_FINITE_QUOTIENT = Limit(
    "", lambda info, *args: abs((args[0] if len(args) == 2 else 1) / args[-1]) < float(info.max)
)

_POWER_LIMITS = (
    magnified(
        "`|exponent|` or `|ln x|`", lambda x, y: np.fmax(abs(y), abs(np.log(abs(x) + (x == 0))))
    ),
    Limit(
        "Where the value overflows, its slopes may too.",
        lambda info, x, y: ~(abs(np.log2(abs(x)) * y - info.maxexp - 12) <= 12),
    ),
)

ARITHMETIC = [
    Case("add", lambda x, other: x + other, lambda x, other: (1, 1)),
    Case("subtract", lambda x, other: x - other, lambda x, other: (1, -1)),
    Case("multiply", lambda x, other: x * other, lambda x, other: (other, x)),
    Case("divide", lambda x, other: x / other, lambda x, other: (1 / other, -x / other / other)),
    Case("fma", lambda x, other, addend: x * other + addend, lambda x, other, _: (other, x, 1)),
    Case("negative", lambda x: -x, lambda x: -1),
    Case("positive", lambda x: x, lambda x: 1),
    Case("detach", lambda x: x, _flat),
    Case("abs", lambda x: abs(x), m.sign),
    Case("sign", lambda x: m.sign(x), _flat),
    Case(
        "copysign",
        lambda x, other: where(m.signbit(other), -abs(x), abs(x)),
        lambda x, other: (where(m.signbit(other), -1, 1) * m.sign(x), 0),
    ),
    Case("square", lambda x: x * x, lambda x: 2 * x),
    Case(
        "squared_difference",
        lambda x, other: (x - other) ** 2,
        lambda x, other: (2 * (x - other), 2 * (other - x)),
    ),
    Case("reciprocal", lambda x: 1 / x, lambda x: -1 / x / x),
    Case(
        "safe_divide",
        lambda x, other: x / other,
        lambda x, other: (1 / other, -x / other / other),
        limits=(_FINITE_QUOTIENT,),
    ),
    Case("safe_reciprocal", lambda x: 1 / x, lambda x: -1 / x / x, limits=(_FINITE_QUOTIENT,)),
    Case("fmod", lambda x, other: m.fmod(x, other), lambda x, other: (1, -m.trunc(x / other))),
    Case("remainder", _remainder, lambda x, other: (1, -m.floor_divide(x, other))),
    Case("floor_divide", lambda x, other: m.floor_divide(x, other), _flat),
    Case("maximum", lambda x, other: m.maximum(x, other), lambda a, b: _tie_shared(a > b, a < b)),
    Case("minimum", lambda x, other: m.minimum(x, other), lambda a, b: _tie_shared(a < b, a > b)),
    Case("fmax", lambda x, other: m.maximum(x, other), lambda a, b: (a >= b, a < b)),
    Case("fmin", lambda x, other: m.minimum(x, other), lambda a, b: (a <= b, a > b)),
    Case("floor", lambda x: m.floor(x), _flat),
    Case("ceil", lambda x: -m.floor(-x), _flat),
    Case("trunc", lambda x: m.trunc(x), _flat),
    Case("round", lambda x: m.rint(x), _flat),
    Case("round_away", lambda x: m.trunc(x) + m.trunc(2 * (x - m.trunc(x))), _flat),
    Case(
        "where",
        lambda condition, x, other: where(condition != 0, x, other),
        lambda condition, x, other: (0, condition != 0, condition == 0),
    ),
    Case(
        "select",
        lambda cond, if_true, if_false: where(abs(cond) < 0.25, if_true, if_false),
        lambda cond, if_true, if_false: (0, abs(cond) < 0.25, abs(cond) >= 0.25),
        {"epsilon": 0.25},
    ),
    Case("clamp", lambda x, min, max: m.minimum(m.maximum(x, min), max), _clamp_slopes),
]

LOGIC = [
    Case("equal", lambda x, other: x == other),
    Case("not_equal", lambda x, other: x != other),
    Case("less", lambda x, other: x < other),
    Case("less_equal", lambda x, other: x <= other),
    Case("greater", lambda x, other: x > other),
    Case("greater_equal", lambda x, other: x >= other),
    Case("isnan", lambda x: x != x),
    Case("isinf", lambda x: abs(x) == float("inf")),
    Case("isfinite", lambda x: abs(x) < float("inf")),
    Case("signbit", lambda x: m.signbit(x)),
    Case("logical_not", lambda x: x == 0),
    Case("logical_and", lambda x, other: (x != 0) & (other != 0)),
    Case("logical_or", lambda x, other: (x != 0) | (other != 0)),
    Case("logical_xor", lambda x, other: (x != 0) ^ (other != 0)),
    Case("boolean_accuracy", lambda x, target: (x >= 0.5) == (target >= 0.5)),
    Case("boolean_false_negative", lambda x, target: (x >= 0.5) < (target >= 0.5)),
    Case("boolean_false_positive", lambda x, target: (x >= 0.5) > (target >= 0.5)),
]

FUNCTIONS = [
    Case("exp", lambda x: m.exp(x), m.exp),
    Case("exp2", lambda x: m.exp2(x), lambda x: m.exp2(x) * constant(mp.ln2, x)),
    Case("expm1", lambda x: m.expm1(x), m.exp),
    Case("log", lambda x: m.log(x), lambda x: 1 / abs(x)),
    Case("log2", lambda x: m.log2(x), lambda x: constant(1 / mp.ln2, x) / abs(x)),
    Case("log10", lambda x: m.log10(x), lambda x: constant(1 / mp.ln10, x) / abs(x)),
    Case("log1p", lambda x: m.log1p(x), lambda x: 1 / (1 + x)),
    Case("sqrt", lambda x: m.sqrt(x), lambda x: 0.5 / m.sqrt(abs(x))),
    Case("rsqrt", lambda x: 1 / m.sqrt(x), lambda x: -0.5 / m.sqrt(abs(x)) / abs(x)),
    Case("pow", lambda x, exponent: m.power(x, exponent), _power_slopes, limits=_POWER_LIMITS),
    *map(_whole_power, (3, 4, 7, 64, -2, -3, -63)),
    Case(
        "hypot",
        lambda x, other: m.hypot(x, other),
        lambda x, other: (_over_length(x, x, other, 1), _over_length(other, x, other, 1)),
    ),
    Case(
        "logaddexp",
        lambda x, other: m.maximum(x, other) + m.log1p(m.exp(-abs(x - other))),
        lambda x, other: (m.sigmoid(x - other), m.sigmoid(other - x)),
    ),
    Case(
        "xlogy",
        lambda x, other: where(x == 0, 0, x * m.log(other)),
        lambda x, other: (where((x == 0) & (other <= 0), 0, m.log(other)), _ratio(x, other)),
    ),
    Case("sin", lambda x: m.sin(x), m.cos),
    Case("cos", lambda x: m.cos(x), lambda x: -m.sin(x)),
    Case("tan", lambda x: m.tan(x), lambda x: 1 / m.cos(x) ** 2),
    Case("asin", lambda x: m.asin(x), lambda x: 1 / m.sqrt((1 - x) * (1 + x))),
    Case("acos", lambda x: m.acos(x), lambda x: -1 / m.sqrt((1 - x) * (1 + x))),
    Case("atan", lambda x: m.atan(x), lambda x: 1 / (1 + x * x)),
    Case(
        "atan2",
        lambda x, other: m.atan2(x, other),
        lambda x, other: (_over_length(other, x, other, 2), _over_length(-x, x, other, 2)),
    ),
    Case("sinh", lambda x: m.sinh(x), m.cosh),
    Case("cosh", lambda x: m.cosh(x), m.sinh),
    Case("tanh", lambda x: m.tanh(x), lambda x: 4 / (m.exp(x) + m.exp(-x)) ** 2),
    Case("asinh", lambda x: m.asinh(x), lambda x: 1 / m.hypot(x, 1)),
    Case("acosh", lambda x: m.acosh(x), lambda x: 1 / m.sqrt(x - 1) / m.sqrt(x + 1)),
    Case("atanh", lambda x: m.atanh(x), lambda x: 1 / ((1 - x) * (1 + x))),
    Case("erf", lambda x: m.erf(x), _erf_slope),
    Case("erfc", lambda x: m.erfc(x), lambda x: -_erf_slope(x)),
    Case("erfinv", lambda x: m.erfinv(x), lambda x: 1 / _erf_slope(m.erfinv(x))),
]

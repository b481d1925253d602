"""What references are written with. Each function takes float64 arrays, or mpmath numbers.

So a reference is stated once: NumPy evaluates it for the narrow types, and mpmath for float64.
"""

import math

import numpy as np
from mpmath.ctx_mp import MPContext
from scipy import special

mp = MPContext()
mp.prec = 160


def _is_precise(*args):
    return any(isinstance(arg, mp.mpf) for arg in args)


def _either(fast, precise):
    def function(*args):
        if not _is_precise(*args):
            return fast(*args)
        result = precise(*args)
        return mp.nan if isinstance(result, mp.mpc) else result

    return function


def constant(value, like):
    """An mpmath number or a decimal string, in the arithmetic of `like`."""
    return mp.mpf(value) if _is_precise(like) else float(value)


def where(condition, if_true, if_false):
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return mp.mpf(if_true if condition else if_false)


def _within(limit, function):
    """mpmath has no overflow, and labours over results that no float could tell from a limit."""
    return lambda x: function(max(min(x, mp.mpf(limit)), mp.mpf(-limit)))


def _cancelling(function):
    """For a difference that loses up to twice as many bits as x has leading zeros."""

    def precise(x):
        with mp.extraprec(2 * max(0, -mp.mag(x)) if x else 0):
            return function(x)

    return precise


def _exp(x):
    return np.exp(np.clip(x, -750, 750))


def _expm1_minus_x(x):
    series = np.polyval([1 / math.factorial(n) for n in range(12, 1, -1)], x)
    return np.where(abs(x) < 0.1, series * x * x, np.expm1(x) - x)


def _tanhshrink(x):
    series = np.polyval([(n - 1) / math.factorial(n) for n in range(17, 2, -2)], x * x)
    return np.where(abs(x) < 0.5, series * x * x * x / np.cosh(x), x - np.tanh(x))


def _power(x, y):
    if x < 0:
        return mp.nan if y != mp.floor(y) else (-1) ** int(y % 2) * _power(-x, y)
    return x**y if x == 0 else exp(y * mp.log(x))


exp = _either(_exp, _within(5000, mp.exp))
exp2 = _either(np.exp2, _within(5000, lambda x: 2**x))
expm1 = _either(np.expm1, _within(5000, mp.expm1))
expm1_minus_x = _either(_expm1_minus_x, _cancelling(lambda x: expm1(x) - x))
log = _either(np.log, mp.log)
log2 = _either(np.log2, lambda x: mp.log(x) / mp.ln2)
log10 = _either(np.log10, mp.log10)
log1p = _either(np.log1p, mp.log1p)
sqrt = _either(np.sqrt, mp.sqrt)
power = _either(np.power, _power)
hypot = _either(np.hypot, mp.hypot)
sin = _either(np.sin, mp.sin)
cos = _either(np.cos, mp.cos)
tan = _either(np.tan, mp.tan)
asin = _either(np.arcsin, mp.asin)
acos = _either(np.arccos, mp.acos)
atan = _either(np.arctan, mp.atan)
atan2 = _either(np.arctan2, mp.atan2)
sinh = _either(np.sinh, _within(5000, mp.sinh))
cosh = _either(np.cosh, _within(5000, mp.cosh))
tanh = _either(np.tanh, _within(5000, mp.tanh))
tanhshrink = _either(_tanhshrink, _cancelling(lambda x: x - tanh(x)))
asinh = _either(np.arcsinh, mp.asinh)
acosh = _either(np.arccosh, mp.acosh)
atanh = _either(np.arctanh, mp.atanh)
erf = _either(special.erf, _within(70, mp.erf))
erfc = _either(special.erfc, _within(70, mp.erfc))
erfinv = _either(special.erfinv, lambda x: mp.erfinv(x) if abs(x) <= 1 else mp.nan)
floor = _either(np.floor, mp.floor)
rint = _either(np.rint, mp.nint)
sign = _either(np.sign, mp.sign)
signbit = _either(np.signbit, lambda x: x < 0)
fmod = _either(np.fmod, lambda x, y: mp.sign(x) * (abs(x) % abs(y)))
floor_divide = _either(np.floor_divide, lambda x, y: mp.floor(x / y))
maximum = _either(np.maximum, max)
minimum = _either(np.minimum, min)


def trunc(x):
    return sign(x) * floor(abs(x))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def gated(value, x):
    """value * sigmoid(x)"""
    return value / (1 + exp(-x))

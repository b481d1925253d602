"""The sigmoid and Gaussian families.

An activation may err by four times what the rounding of its argument would cause, so their
exponential takes its argument in one step, and a shorter polynomial, than `exp` does.
"""

from eltwise.backends.approx import coefficients
from eltwise.backends.approx.exponential import LN2, doubled_exp2, exp_in_range, split_power
from eltwise.backends.approx.toolkit import (
    Table,
    expands,
    for_type,
    horner,
    muladd,
    polynomial,
    rational,
    series_square,
)
from eltwise.graph.primitives import fma, maximum, minimum
from eltwise.graph.symbol import Symbol, where


def _exp_factors(
    x: Symbol,
    rate: float,
    lowered: int = 0,
    table: Table = coefficients.EXP2_FOR_ACTIVATIONS,
    times: float = 1,
) -> tuple[Symbol, Symbol]:
    """Two factors of times * exp(rate * x) / 2**lowered."""
    n, half_power = split_power(x, rate / LN2, lowered)
    return doubled_exp2(fma(x, rate / LN2, -n), table, 2 * times), half_power


def _headroom(x: Symbol) -> int:
    """Bits by which 1 + exp(-x) is scaled down, to outlast the products that it divides."""
    return for_type(x, 0, 4)


def _lowest(x: Symbol) -> float:
    """Just short of where that scaled sum overflows."""
    return -(x.dtype.max_exponent + _headroom(x) + 0.97) * LN2


def _logistic_terms(x: Symbol) -> tuple[float, Symbol, Symbol]:
    """1, exp(-x) and their sum, all scaled alike, and finite for any x."""
    lowered = _headroom(x)
    vanishing = (x.dtype.max_exponent - 1 - lowered) * LN2
    factors = _exp_factors(minimum(maximum(x, _lowest(x)), vanishing), -1, lowered)
    one = 2.0**-lowered
    return one, factors[0] * factors[1], muladd(*factors, one)


@expands("sigmoid")
def _sigmoid(x: Symbol) -> Symbol:
    one, _, total = _logistic_terms(x)
    return where(x < (1 - x.dtype.max_exponent) * LN2, 0, one) / total


@expands("sigmoid_complement")
def _sigmoid_complement(x: Symbol) -> Symbol:
    _, decay, total = _logistic_terms(x)
    return decay / total


@expands("gate")
def _gate(value: Symbol, x: Symbol) -> Symbol:
    one, _, total = _logistic_terms(x)
    return where(x < _lowest(x), 0, value * one) / total


@expands("softplus_excess")
def _softplus_excess(x: Symbol) -> Symbol:
    """log(1 + u) for u = exp(-|x|), which is small enough to need no reduction."""
    lowered = 1  # u vanishes before half of it is subnormal
    a = minimum(abs(x), (x.dtype.max_exponent - 1 - lowered) * LN2)
    polynomial_part, half_power = _exp_factors(a, -1, lowered, times=2**lowered)
    u = polynomial_part * half_power
    s = u / (u + 2)
    z = series_square(s)
    return muladd(-s, muladd(-z, polynomial(z, coefficients.LOG_UP_TO_TWO), u), u)


# mish takes exp(x) this many bits larger, so that it lasts for as long as x exp(x) does.
_MISH_BITS = 5
_MISH_SCALE = 2.0**-_MISH_BITS


def _mish_terms(x: Symbol) -> tuple[Symbol, Symbol]:
    """x cut off on both sides, and the enlarged exponential of that."""
    near = minimum(maximum(x, (1 - _MISH_BITS - x.dtype.max_exponent) * LN2), 21)
    return near, exp_in_range(near, lowered=-_MISH_BITS)


@expands("mish")
def _mish(x: Symbol) -> Symbol:
    """With e = exp(x) and n = e (e + 2), tanh(softplus(x)) is n / (n + 2)."""
    near, e = _mish_terms(x)
    n = e * muladd(e, _MISH_SCALE, 2)
    return where(x > near, x, near * (n / muladd(n, _MISH_SCALE, 2)) * _MISH_SCALE)


@expands("mish_slope")
def _mish_slope(x: Symbol) -> Symbol:
    """A quotient of polynomials in e = exp(x). For x > 0 it gives only the excess over 1."""
    near, enlarged = _mish_terms(x)
    e = muladd(enlarged, _MISH_SCALE, x.dtype.eps**2)  # the addend keeps it normal
    left = fma(muladd(horner(e, (1, 0.25)), e, near + 1.5), e, near + 1) * _MISH_SCALE * enlarged
    right = muladd(muladd(near - 0.5, e, near - 1), e, -1)
    quotient = where(x > 0, right, left) / fma(horner(e, (2, 2, 1, 0.25)), e, 1)
    return where(x > 0, quotient + 1, quotient)


def _falling(x: Symbol, rate: float) -> tuple[Symbol, Symbol]:
    """|x|, cut off where the result reaches zero, and exp(-rate x²)."""
    a = minimum(abs(x), ((x.dtype.max_exponent - 1) * LN2 / rate) ** 0.5)
    # The longer polynomial: at GELU's minimum there is no sensitivity to hide behind.
    polynomial_part, half_power = _exp_factors(series_square(a), -rate, table=coefficients.EXP2)
    return a, polynomial_part * half_power


@expands("gaussian")
def _gaussian(x: Symbol) -> Symbol:
    return _falling(x, 1)[1]


@expands("bell")
def _bell(x: Symbol) -> Symbol:
    return _falling(x, 0.5)[1]


def _closely(x: Symbol, table: Table) -> Symbol:
    """A polynomial whose last step is fused even where that has to be emulated."""
    constant, *rest = table[x.dtype.bits]
    return fma(horner(x, rest), x, constant)


@expands("normal_cdf")
def _normal_cdf(x: Symbol) -> Symbol:
    a, bell = _falling(x, 0.5)
    numerator = where(a > for_type(x, 12.94, 37.515), 0, _closely(a, coefficients.NORMAL_TAIL))
    tail = bell * (numerator / _closely(a, coefficients.NORMAL_TAIL_DENOMINATOR))
    return where(x < 0, tail, 1 - tail)


@expands("gelu")
def _gelu(x: Symbol) -> Symbol:
    """relu(x) - |x| Φ(-|x|) in float32, with all of Φ in the exponent."""
    a = minimum(abs(x), 12.95)  # where the power is 0
    rate = rational(a, coefficients.GELU, coefficients.GELU_DENOMINATOR)
    n, half_power = split_power(a, rate, lowered=1)
    tail = doubled_exp2(fma(a, rate, -n), coefficients.EXP2_FOR_ACTIVATIONS) * half_power
    return muladd(-a, tail, maximum(x, -0.0))

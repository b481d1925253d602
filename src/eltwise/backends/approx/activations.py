"""The sigmoid and Gaussian families.

An activation may err by four times what the rounding of its argument would cause, so their
exponential takes its argument in one step, and a shorter polynomial, than `exp` does.
"""

from eltwise.backends.approx import coefficients
from eltwise.backends.approx.exponential import LN2, doubled_exp2, split_power
from eltwise.backends.approx.toolkit import expands, for_type, muladd, polynomial, series_square
from eltwise.graph.primitives import maximum, minimum
from eltwise.graph.symbol import Symbol, where


def _exp_factors(x: Symbol, rate: float, lowered: int = 0) -> tuple[Symbol, Symbol]:
    """Two factors of exp(rate * x) / 2**lowered."""
    n, half_power = split_power(x, rate / LN2, lowered)
    return doubled_exp2(muladd(x, rate / LN2, -n), coefficients.EXP2_FOR_ACTIVATIONS), half_power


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


def _falling(x: Symbol, rate: float) -> tuple[Symbol, Symbol]:
    """|x|, cut off where the result reaches zero, and exp(-rate x²)."""
    a = minimum(abs(x), ((x.dtype.max_exponent - 1) * LN2 / rate) ** 0.5)
    polynomial_part, half_power = _exp_factors(series_square(a), -rate)
    return a, polynomial_part * half_power


@expands("gaussian")
def _gaussian(x: Symbol) -> Symbol:
    return _falling(x, 1)[1]


@expands("bell")
def _bell(x: Symbol) -> Symbol:
    return _falling(x, 0.5)[1]


@expands("normal_cdf")
def _normal_cdf(x: Symbol) -> Symbol:
    a, bell = _falling(x, 0.5)
    numerator = where(a > for_type(x, 12.94, 37.515), 0, polynomial(a, coefficients.NORMAL_TAIL))
    tail = bell * (numerator / polynomial(a, coefficients.NORMAL_TAIL_DENOMINATOR))
    return where(x < 0, tail, 1 - tail)

"""asin, acos, atan and atan2."""

from eltwise.backends.approx import coefficients
from eltwise.backends.approx.toolkit import expands, horner, muladd, odd_series, series_square
from eltwise.graph.primitives import copysign, sqrt
from eltwise.graph.symbol import Symbol, where


def _quarter_turns_minus(turns: int, angle: Symbol) -> Symbol:
    high, low, _ = coefficients.HALF_PI[angle.dtype.bits]
    return (turns * high - angle) + turns * low


def _folded_asin(x: Symbol) -> tuple[Symbol, Symbol]:
    """Whether |x| > 1/2, and then acos|x| / 2, which is an arcsine too; otherwise asin|x|."""
    is_outer = abs(x) > 0.5
    z = where(is_outer, muladd(abs(x), -0.5, 0.5), series_square(x))
    return is_outer, odd_series(where(is_outer, sqrt(z), abs(x)), z, coefficients.ASIN)


@expands("asin")
def _asin(x: Symbol) -> Symbol:
    is_outer, angle = _folded_asin(x)
    return copysign(where(is_outer, _quarter_turns_minus(1, angle + angle), angle), x)


@expands("acos")
def _acos(x: Symbol) -> Symbol:
    is_outer, angle = _folded_asin(x)
    outer = where(x < 0, _quarter_turns_minus(2, angle + angle), angle + angle)
    return where(is_outer, outer, _quarter_turns_minus(1, copysign(angle, x)))


def _first_quadrant(ratio: Symbol, is_steep: Symbol) -> Symbol:
    """The angle from a ratio of at most 1, which for a steep angle is its cotangent."""
    z = series_square(ratio)
    # In one chain: near 1, the odd and the even powers would cancel.
    angle = muladd(z * horner(z, coefficients.ATAN[ratio.dtype.bits]), ratio, ratio)
    return where(is_steep, _quarter_turns_minus(1, angle), angle)


@expands("atan")
def _atan(x: Symbol) -> Symbol:
    is_steep = abs(x) > 1
    return copysign(_first_quadrant(where(is_steep, 1 / abs(x), abs(x)), is_steep), x)


@expands("atan2")
def _atan2(y: Symbol, x: Symbol) -> Symbol:
    is_steep = abs(y) > abs(x)
    ratio = where(is_steep, abs(x), abs(y)) / where(is_steep, abs(y), abs(x))
    ratio = where(abs(x) == abs(y), where(x == 0, abs(x), 1), ratio)  # 0/0 and inf/inf
    angle = _first_quadrant(ratio, is_steep)
    return copysign(where(copysign(1, x) < 0, _quarter_turns_minus(2, angle), angle), y)

"""Fits every approximation and writes `coefficients.py`: python -m tools.fit [--check]."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from mpmath import mp, mpf

from tools.remez import Fit, minimax

TARGET = Path(__file__).parent.parent / "src/eltwise/backends/approx/coefficients.py"
PRECISIONS = {32: 24, 64: 53}

# Each fit gets the type's bits. Its docstring is the identity that the kernel relies on. Leading
# terms that are exact stay outside the fit, and weights make the error relative to the result.


def _pick(bits: int, single: float, double: float) -> float:
    return double if bits == 64 else single


def expm1(bits: int) -> Fit:
    """expm1(r) = r + r² P(r) for |r| <= ln(2)/2, with the error relative to r² P(r)"""

    def ratio(r: mpf) -> mpf:
        return (mp.expm1(r) - r) / r**2

    edge = mp.ln2 / 2 * mpf("1.001")
    return minimax(ratio, lambda r: 1 / ratio(r), -edge, edge, _pick(bits, 4, 9))


def exp2(bits: int) -> Fit:
    """2**f = 1 + f P(f) for |f| <= 1/2"""
    return _exp2(_pick(bits, 5, 10))


def exp2_for_activations(bits: int) -> Fit:
    """The same, to the looser bound of activations"""
    return _exp2(_pick(bits, 4, 10))


def _exp2(degree: int) -> Fit:
    half = mpf("0.5001")
    return minimax(lambda f: (2**f - 1) / f, lambda f: f / 2**f, -half, half, degree)


def _log_ratio(z: mpf) -> mpf:
    return 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z)


def log(bits: int) -> Fit:
    """log((1 + s) / (1 - s)) = 2s + s z P(z) for z = s², the quotient from 3/4 to 3/2"""
    return _log(mpf(1) / 25, _pick(bits, 2, 6))


def log_up_to_two(bits: int) -> Fit:
    """The same for a quotient from 1 to 2"""
    return _log(mpf(1) / 9, _pick(bits, 3, 9))


def _log(edge: mpf, degree: int) -> Fit:
    return minimax(lambda z: (_log_ratio(z) - 2) / z, lambda z: z / 2, 0, edge, degree)


def log_for_pow(bits: int) -> Fit:
    """The same as 2s + 2s³/3 + s z² P(z), with bits to spare for the exponent to magnify"""
    return minimax(
        lambda z: (_log_ratio(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2 / 2,
        0,
        mpf(1) / 25,
        _pick(bits, 2, 7),
    )


def _odd(function, edge: mpf, degree: int) -> Fit:
    """function(x) = x + x z P(z) for z = x² and |x| <= edge."""

    def ratio(z: mpf) -> mpf:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return minimax(lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), 0, edge**2, degree)


def _reduced_angle(bits: int) -> mpf:
    """A little over π/4, since the quadrant of a large angle is only estimated."""
    return mp.pi / 4 + mpf(_pick(bits, 0.045, 0.001))


def sin(bits: int) -> Fit:
    """sin(r) = r + r z P(z) for z = r²"""
    return _odd(mp.sin, _reduced_angle(bits), _pick(bits, 2, 5))


def cos(bits: int) -> Fit:
    """cos(r) = 1 + z P(z) for z = r²"""
    return minimax(
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        0,
        _reduced_angle(bits) ** 2,
        _pick(bits, 3, 6),
    )


def tan(bits: int) -> Fit:
    """tan(r) = r + r z P(z) for z = r²"""
    return _odd(mp.tan, _reduced_angle(bits), _pick(bits, 6, 14))


def asin(bits: int) -> Fit:
    """asin(x) = x + x z P(z) for z = x² <= 1/4"""
    return _odd(mp.asin, mpf(0.5), _pick(bits, 4, 11))


def atan(bits: int) -> Fit:
    """atan(x) = x + x z P(z) for z = x² <= 1"""
    return _odd(mp.atan, mpf(1), _pick(bits, 7, 19))


def sinh(bits: int) -> Fit:
    """sinh(x) = x + x z P(z) for z = x² <= 1"""
    return _odd(mp.sinh, mpf(1), _pick(bits, 2, 6))


def tanhshrink(bits: int) -> Fit:
    """x - tanh(x) = x z P(z) / Q(z) for z = x² <= 1"""

    def ratio(z: mpf) -> mpf:
        return (1 - mp.tanh(mp.sqrt(z)) / mp.sqrt(z)) / z

    return minimax(ratio, lambda z: 1 / ratio(z), 0, 1, _pick(bits, 1, 3), _pick(bits, 2, 3))


def erf_near_zero(bits: int) -> Fit:
    """erf(x) = x + x P(z) for z = x² <= 1"""

    def ratio(z: mpf) -> mpf:
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z)

    return minimax(lambda z: ratio(z) - 1, lambda z: 1 / ratio(z), 0, 1, _pick(bits, 6, 11))


def erf_near_one(bits: int) -> Fit:
    """erf(x) = 1 - 2**P(x - 1) from 1 to where it rounds to 1 (4 and 6)"""
    return minimax(
        lambda t: mp.log(mp.erfc(t + 1), 2),
        lambda t: mp.ln2 * mp.erfc(t + 1) / mp.erf(t + 1),
        0,
        _pick(bits, 3, 5),
        _pick(bits, 5, 16),
        warp=lambda u: u * (1 + u**2) / 2,
    )


def erfc(bits: int) -> Fit:
    """erfc(x) = exp(-x²) (1 + P(q)) / (1 + 2x) for q = (x - k) / (x + k), k = 2 and 4"""
    k, end = mpf(_pick(bits, 2, 4)), _pick(bits, 10, 28)

    def excess(q: mpf) -> mpf:
        x = k * (1 + q) / (1 - q)
        return mp.erfc(x) * (1 + 2 * x) * mp.exp(x**2) - 1

    return minimax(excess, lambda q: 1, -1, (end - k) / (end + k), _pick(bits, 10, 22))


def _erfinv_ratio(w: mpf) -> mpf:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def erfinv_middle(bits: int) -> Fit:
    """erfinv(x) = x + x P(w - 2) for w = -log(1 - x²) <= 25/4"""
    return minimax(
        lambda t: _erfinv_ratio(t + 2) - 1,
        lambda t: 1 / _erfinv_ratio(t + 2),
        -2,
        mpf(4.25),
        _pick(bits, 10, 23),
    )


def erfinv_tail(bits: int) -> Fit:
    """erfinv(x) = x (s + P(s - 7/2)) for s = √w beyond that"""

    def ratio(t: mpf) -> mpf:
        return _erfinv_ratio((t + 3.5) ** 2)

    return minimax(
        lambda t: ratio(t) - t - 3.5,
        lambda t: 1 / ratio(t),
        -1,
        mpf(_pick(bits, 0.5, 2.51)),
        _pick(bits, 7, 27),
    )


def normal_tail(bits: int) -> Fit:
    """Φ(-x) = exp(-x²/2) P(x) / Q(x) for x up to 14 and 39, and exactly 1/2 at 0"""

    def ratio(x: mpf) -> mpf:
        return mp.ncdf(-x) * mp.exp(x**2 / 2)

    # The activation bound widens with x², but only past the turning points of GELU and its slope.
    degree = _pick(bits, 3, 9)
    top, bottom, error = minimax(
        lambda x: (1 / ratio(x) - 2) / x,
        lambda x: x * ratio(x) / (1 + x**4 / (5 + x**2 / 2)),
        0,
        _pick(bits, 14, 39),
        degree,
        degree,
        warp=lambda u: u / (6 - 5 * u),
    )
    return Fit(bottom, [2 * b + t for b, t in zip([*bottom, 0], [0, *top], strict=True)], error)


def gelu(bits: int) -> Fit:
    """Φ(-x) = 2**(x P(x) / Q(x) - 1) for x up to 13. In float64 it would save nothing"""

    def weight(x: mpf) -> mpf:
        sensitivity = abs(1 - x * mp.npdf(x) / mp.ncdf(-x))
        return x * mp.ln2 / (1 + 2 * sensitivity)

    return minimax(
        lambda x: mp.log(2 * mp.ncdf(-x), 2) / x,
        weight,
        0,
        13,
        4,
        3,
        warp=lambda u: u / (6 - 5 * u),
    )


FITS = (
    *(expm1, exp2, exp2_for_activations, log, log_up_to_two, log_for_pow),
    *(sin, cos, tan, asin, atan, sinh, tanhshrink),
    *(erf_near_zero, erf_near_one, erfc, erfinv_middle, erfinv_tail, normal_tail, gelu),
)


def _rounded(value: mpf, precision: int) -> float:
    with mp.workprec(precision):
        return float(+value)


def _pieces(value: mpf, precisions: list[int], is_short: bool) -> list[float]:
    """A short first piece is rounded down, so that an infinity times each piece has one sign."""
    pieces = [float(mp.fadd(value, 0, prec=precisions[0], rounding="d" if is_short else "n"))]
    for precision in precisions[1:]:
        pieces.append(_rounded(value - mp.fsum(pieces), precision))
    return pieces


def _table(name: str, comment: str, by_bits: dict[int, list[float]]) -> Iterator[str]:
    yield f"\n# {comment}\n{name} = {{"
    for bits, values in by_bits.items():
        if len(values) <= 3:
            yield f"    {bits}: {tuple(values)},"
        else:
            yield f"    {bits}: (" + _wrapped([repr(value) for value in values], 3, 8) + "\n    ),"
    yield "}"


def _wrapped(items: list[str], per_line: int, indent: int) -> str:
    rows = [items[start : start + per_line] for start in range(0, len(items), per_line)]
    return "".join("\n" + " " * indent + ", ".join(row) + "," for row in rows)


def _lines() -> Iterator[str]:
    yield '"""Written by `python -m tools.fit`. By bits of the type; lowest power first."""'
    yield "\n# fmt: off"
    for function in FITS:
        fits = {bits: function(bits) for bits in PRECISIONS}
        fits = {bits: fit for bits, fit in fits.items() if bits == 32 or fit != fits[32]}
        errors = ", ".join(
            f"{float(fit.error * 2 ** PRECISIONS[bits]):.2f}" for bits, fit in fits.items()
        )
        comment = f"{function.__doc__}\n# Error of the fit, in rounding errors: {errors}"
        for suffix, side in (("", 0), ("_DENOMINATOR", 1))[: 1 + (len(fits[32].denominator) > 1)]:
            rounded = {
                bits: [_rounded(c, PRECISIONS[bits]) for c in fit[side]]
                for bits, fit in fits.items()
            }
            yield from _table(
                function.__name__.upper() + suffix, "Its Q" if side else comment, rounded
            )
    # (value, pieces, bits left free in the first so that its product with an exponent is exact)
    constants = {
        "LN2": (mp.ln2, 2, True),
        "LOG10_OF_2": (mp.log10(2), 2, True),
        "LOG2_OF_E": (1 / mp.ln2, 2, False),
        "LOG10_OF_E": (1 / mp.ln10, 2, False),
        "TWO_THIRDS": (mpf(2) / 3, 2, False),
        "HALF_PI": (mp.pi / 2, 3, False),
    }
    for name, (value, count, is_short) in constants.items():
        by_bits = {
            bits: _pieces(
                value,
                [precision - is_short * (bits - precision)] + [precision] * (count - 1),
                is_short,
            )
            for bits, precision in PRECISIONS.items()
        }
        note = ", the first short enough to multiply an exponent exactly" if is_short else ""
        yield from _table(name, f"As a sum{note}", by_bits)
    with mp.workprec(1400):
        digits = [f"0x{int(2 / mp.pi * 2 ** (16 * place)) & 0xFFFF:04X}" for place in range(1, 77)]
    yield (
        "\n# The binary digits of 2/π, 16 at a time\nTWO_OVER_PI_DIGITS = ("
        + _wrapped(digits, 11, 4)
        + "\n)"
    )


def render() -> str:
    with mp.workprec(256):
        return "\n".join(_lines()) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the file would change")
    if not parser.parse_args().check:
        TARGET.write_text(render(), encoding="utf-8")
    elif render() != TARGET.read_text(encoding="utf-8"):
        sys.exit(f"{TARGET.name} differs from the fits.")


if __name__ == "__main__":
    main()

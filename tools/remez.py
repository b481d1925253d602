"""Weighted minimax fits by Remez's exchange, in mpmath, so that they repeat on any machine."""

from collections.abc import Callable
from typing import NamedTuple

from mpmath import mp, mpf

Function = Callable[[mpf], mpf]
_GRID = 600


class Fit(NamedTuple):
    numerator: list[mpf]  # lowest power first
    denominator: list[mpf]
    error: mpf  # the largest weighted error, before the coefficients are rounded


def minimax(
    function: Function,
    weight: Function,
    low: mpf,
    high: mpf,
    degree: int,
    denominator_degree: int = 0,
    warp: Function = lambda u: u,
) -> Fit:
    """Minimise the largest `weight * |P/Q - function|`. `warp` bends [0, 1] to crowd samples."""
    # Chebyshev points, which leave out the ends and the middle, where a quotient may be 0/0.
    unit = [(1 - mp.cospi((index + mpf(0.5)) / _GRID)) / 2 for index in range(_GRID)]
    grid = [low + (high - low) * warp(u) for u in unit]
    values, weights = [function(t) for t in grid], [abs(weight(t)) for t in grid]
    count = degree + denominator_degree + 2
    reference = [int((index + 0.7) * _GRID / (count + 0.3)) for index in range(count)]
    denominator = [mpf(1)]
    for _ in range(40):
        for _ in range(4 if denominator_degree else 1):  # the level multiplies Q, so iterate on Q
            rows = [
                [grid[i] ** power for power in range(degree + 1)]
                + [-values[i] * grid[i] ** power for power in range(1, denominator_degree + 1)]
                + [(-1) ** order * _horner(denominator, grid[i]) / weights[i]]
                for order, i in enumerate(reference)
            ]
            *solution, level = mp.lu_solve(
                mp.matrix(rows), mp.matrix([values[i] for i in reference])
            )
            numerator, denominator = solution[: degree + 1], [mpf(1), *solution[degree + 1 :]]
        errors = [
            w * (_horner(numerator, t) / _horner(denominator, t) - value)
            for t, value, w in zip(grid, values, weights, strict=True)
        ]
        worst = max(map(abs, errors))
        if worst <= abs(level) * mpf("1.001"):
            return Fit(numerator, denominator, worst)
        reference = _alternating_peaks(errors, count)
    raise ArithmeticError("the exchange did not converge")


def _horner(coefficients: list[mpf], t: mpf) -> mpf:
    total = mpf(0)
    for coefficient in reversed(coefficients):
        total = total * t + coefficient
    return total


def _alternating_peaks(errors: list[mpf], count: int) -> list[int]:
    peaks: list[int] = []
    for index, error in enumerate(errors):
        if not peaks or (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(index)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = index
    while len(peaks) > count:
        del peaks[0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1]
    return peaks

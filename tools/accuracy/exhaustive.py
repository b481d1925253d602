"""Every finite float32 value, for a case of one argument.

A block of consecutive values is passed over only when a cheap upper bound on all its errors is no
more than the worst found so far, so the result is the one that judging each value would give.
"""

import numpy as np
from tqdm import tqdm

from tools.accuracy.case import Case
from tools.accuracy.errors import Judge, Worst, ulp, underflow_allowance
from tools.accuracy.inputs import TYPES
from tools.accuracy.sweep import measure

_SINGLE = TYPES["float32"]
_BLOCK = 1 << 14  # its temporaries stay in cache
FINITE_MAGNITUDES = range(0x7F80_0000)  # as bit patterns

# The signs that turn the references of the value and the slope at x into those at -x.
_REFLECTIONS = {"sin(x)": (-1, 1), "tanh(x)": (-1, 1), "erf(x)": (-1, 1)}


def _waves_are_harmless(x: np.ndarray, results: list, expected: list, worsts: list[Worst]) -> bool:
    """For the sine of large angles, where neighbours are unrelated and blocks span many binades."""
    ulps = [(e.view(np.uint64) & (0x7FF << 52)).view(np.float64) * 2.0**-23 for e in expected]
    units = ulps[0], ulps[1] + abs(expected[0]) * ulp(x[:1].astype(np.float64), _SINGLE)
    rows = zip(results, expected, units, worsts, strict=True)
    return all((abs(got - e) <= worst.error * unit).all() for got, e, unit, worst in rows)


def _is_harmless(got: np.ndarray, expected: np.ndarray, worst: Worst, sensitive: bool) -> bool:
    distance = abs(got - expected).max()
    if distance < underflow_allowance(_SINGLE):
        return True
    low, high = float(expected.min()), float(expected.max())
    if not np.isfinite(distance):
        overflows = max(low, -high) >= 2.0**128 and (got == np.sign(low) * np.inf).all()
        return overflows or bool(np.isnan(expected).all() and np.isnan(got).all())
    unit = ulp(np.array(max(low, -high, 0)), _SINGLE)
    if sensitive and distance > worst.error * unit:
        # Neighbours are an ulp apart, so their differences are the sensitivity.
        unit = unit + 0.99 * abs(np.diff(expected)).min()
    return distance <= worst.error * unit


def exhaust(case: Case, magnitudes: range = FINITE_MAGNITUDES) -> list[Worst]:
    """The worst error of the value and of the slope, over both signs of these bit patterns."""
    worsts = measure(case, _SINGLE, 1 << 18)
    reflection = _REFLECTIONS.get(case.label)
    offsets = np.arange(_BLOCK, dtype=np.uint32)
    sensitive = [bool(bound.sensitivity) for bound in case.bounds]
    for start in tqdm(magnitudes[::_BLOCK], case.label, unit_scale=2 * _BLOCK, disable=None):
        positive = (offsets + start).view(_SINGLE)
        expected: list[np.ndarray] = []
        for x in (positive, -positive):
            if expected and reflection:
                expected = [sign * e for sign, e in zip(reflection, expected, strict=True)]
            else:
                wide = x.astype(np.float64)
                expected = [e if np.ndim(e) else np.full(x.shape, e) for e in case.reference(wide)]
            results = case.run(x)
            rows = 1 if np.isnan(expected[0]).all() else len(results)  # no value, so no slope
            with np.errstate(all="ignore"):
                if all(map(_is_harmless, results[:rows], expected, worsts, sensitive)):
                    continue
            if case.name == "sin" and _waves_are_harmless(x, results, expected, worsts):
                continue
            found = Judge(case, [x]).worst(results)
            worsts = [max(pair) for pair in zip(worsts, found, strict=True)]
    return worsts

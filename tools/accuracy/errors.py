"""The contract as a calculation: how far results lie from the reference, in the bound's units."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from eltwise.ops.define import UNDERFLOW_ALLOWANCE, Bound
from tools.accuracy.case import Case
from tools.accuracy.inputs import widened
from tools.accuracy.maths import mp

_STEP = 2.0**-8  # of an ulp, for the differences that give sensitivities


class Worst(NamedTuple):
    error: float
    limit: float
    at: tuple[float, ...] = ()
    got: float = 0.0
    expected: float = 0.0

    @property
    def is_within(self) -> bool:
        return self.error <= self.limit


def ulp(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    info = ml_dtypes.finfo(dtype)
    size = np.fmin(np.fmax(abs(values), float(info.tiny)), float(info.max))
    return np.ldexp(1.0, np.frexp(size)[1] - 1 - info.nmant)


def underflow_allowance(dtype: np.dtype) -> float:
    return UNDERFLOW_ALLOWANCE * float(np.finfo("f8" if dtype.itemsize == 8 else "f4").tiny)


def evaluate(case: Case, args: list[np.ndarray], precisely: bool, shift=None) -> np.ndarray:
    """The reference as a sum of two float64s, indexed by [part, value or slope, element].

    `shift` is an argument's position, an amount for each element, and a multiple of that to add.
    """
    position, amounts, times = shift or (0, np.zeros(len(args[0])), 0)
    moved = [a + amounts * times if shift and i == position else a for i, a in enumerate(args)]
    parts = np.zeros((2, len(case.bounds), len(args[0])))
    for row, result in zip(parts[0], case.reference(*moved), strict=True):
        row[:] = result
    for index in range(len(args[0]) if precisely else 0):
        point = [mp.mpf(float(arg[index])) for arg in args]
        point[position] += mp.mpf(float(amounts[index])) * times
        try:
            exact = [mp.mpf(result) for result in case.reference(*point)]
        except ZeroDivisionError:  # a pole, where NumPy's infinity stands
            continue
        parts[0, :, index] = high = [float(result) for result in exact]
        parts[1, :, index] = [float(e - h) for e, h in zip(exact, high, strict=True)]
    parts[1] = np.nan_to_num(parts[1], posinf=0, neginf=0)
    return parts


class Judge:
    """Holds the reference for some inputs, and finds the worst of any library's results."""

    def __init__(self, case: Case, args: list[np.ndarray], precisely: bool | None = None) -> None:
        self.case = case
        self.dtype = args[0].dtype
        self.args = [widened(arg) for arg in args]
        self.precisely = self.dtype.itemsize == 8 if precisely is None else precisely
        self.compute_type = np.dtype("f8" if self.dtype.itemsize == 8 else "f4")
        self.exact = evaluate(case, self.args, self.precisely)
        self.allowance = np.full(len(args[0]), underflow_allowance(self.dtype))
        for limit in case.limits:
            if limit.factor:
                with np.errstate(all="ignore"):
                    self.allowance *= np.maximum(abs(limit.factor(*self.args)), 1)

    def worst(self, results: list[np.ndarray]) -> list[Worst]:
        """For the value, and then for each slope."""
        with np.errstate(all="ignore"):
            return [self._worst(row, widened(result)) for row, result in enumerate(results)]

    def distance(self, row: int, got: np.ndarray) -> np.ndarray:
        high, low = self.exact[:, row]
        largest = float(ml_dtypes.finfo(self.dtype).max)
        top = float(ulp(np.array(largest), self.dtype))
        # An infinity is the step after the largest number, and stands for everything beyond.
        overflowed = np.maximum((largest - high * np.sign(got)) + top, 0)
        distance = np.where(np.isinf(got), overflowed, abs((got - high) - low))
        distance[np.isnan(distance)] = np.inf
        distance[(distance < self.allowance) | (np.isnan(high) & np.isnan(got))] = 0
        if row:  # outside the domain there is no slope to get right
            distance[np.isnan(self.exact[0, 0]) | np.isnan(high)] = 0
        return distance

    def errors(self, row: int, distance: np.ndarray, chosen, sensitivity=0.0) -> np.ndarray:
        """In the bound's units, or for a 16-bit type as a share of what its rule allows."""
        bound, expected = self.case.bounds[row], self.exact[0, row, chosen]
        unit = ulp(expected, self.compute_type) + bound.sensitivity / bound.ulps * sensitivity
        if self.dtype.itemsize == 2:
            stored = ulp(expected, self.dtype)
            unit = np.maximum(stored, stored / 2 + bound.ulps * unit)
        return distance[chosen] / unit

    def sensitivity(self, row: int, chosen) -> np.ndarray:
        """The sum over the arguments of |slope| * ulp(argument), by differences.

        Of the two sides the smaller counts, so that a kink or a jump excuses nothing.
        """
        args = [arg[chosen] for arg in self.args]
        step, pick = (1, np.fmax) if self.case.oscillates else (_STEP, np.fmin)
        if self.compute_type.itemsize == 8 and not self.precisely:
            step = 1
        total = np.zeros(len(args[0]))
        for position, arg in enumerate(args):
            changes = []
            for times in (step, -step):
                shift = (position, ulp(arg, self.compute_type), times)
                moved = evaluate(self.case, args, self.precisely, shift)[:, row]
                changes.append(abs((moved - self.exact[:, row, chosen]).sum(axis=0)))
            total += np.nan_to_num(pick(*changes) / step, posinf=0)
        return total

    def _worst(self, row: int, got: np.ndarray) -> Worst:
        bound: Bound = self.case.bounds[row]
        distance = self.distance(row, got)
        errors = self.errors(row, distance, slice(None))
        # Sensitivity is costly and only lowers an error, so it is found for contenders alone.
        pending = np.flatnonzero(errors) if bound.sensitivity else np.arange(0)
        batch = 8 if self.precisely else 1024
        while len(pending):
            order = np.argpartition(-errors[pending], min(batch, len(pending) - 1))
            chosen, pending = pending[order[:batch]], pending[order[batch:]]
            errors[chosen] = self.errors(row, distance, chosen, self.sensitivity(row, chosen))
            pending, batch = pending[errors[pending] > errors[chosen].max()], batch * 4
        index = int(np.argmax(errors))
        return Worst(
            float(errors[index]),
            1 if self.dtype.itemsize == 2 else bound.ulps,
            tuple(float(arg[index]) for arg in self.args),
            float(got[index]),
            float(self.exact[0, row, index]),
        )

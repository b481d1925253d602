"""Measures one case in one type."""

import numpy as np

from tools.accuracy.case import Case
from tools.accuracy.errors import Judge, Worst
from tools.accuracy.inputs import inputs, widened

_SCREENED_PER_PRECISE = 200


def chosen_inputs(case: Case, dtype: np.dtype, count: int) -> list[np.ndarray]:
    """In float64, the few that mpmath has time for: some at random, and the likeliest to fail.

    Those are the ones on which eltwise and the float64 evaluation of the reference differ most.
    """
    args = inputs(case, dtype, count)
    if dtype.itemsize < 8:
        return args
    quota = max(count // _SCREENED_PER_PRECISE, 16)
    judge, chosen = Judge(case, args, precisely=False), [np.arange(quota)]
    with np.errstate(all="ignore"):
        for row, (result, bound) in enumerate(zip(case.run(*args), case.bounds, strict=True)):
            distance = judge.distance(row, widened(result))
            suspects = np.flatnonzero(distance)
            sensitivity = judge.sensitivity(row, suspects) if bound.sensitivity else 0.0
            errors = judge.errors(row, distance, suspects, sensitivity)
            # Gross differences are often overflows in the reference. They get their own quota.
            is_gross = ~(errors < 100)
            chosen.append(suspects[is_gross][: quota // 2])
            chosen.append(suspects[~is_gross][np.argsort(-errors[~is_gross])[: quota // 2]])
    return [arg[np.unique(np.concatenate(chosen))] for arg in args]


def measure(case: Case, dtype: np.dtype, count: int) -> list[Worst]:
    """The worst error of the value, and then of each slope."""
    args = chosen_inputs(case, dtype, count)
    return Judge(case, args).worst(case.run(*args))

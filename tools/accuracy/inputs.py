"""The inputs that a case is measured on: all finite, and the same on every run."""

import ml_dtypes
import numpy as np

from tools.accuracy.case import Case

TYPES = {
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
}


def widened(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return np.asarray(values).astype(np.float64)


def bit_patterns(dtype: np.dtype, count: int) -> np.ndarray:
    """At least `count` values at an odd stride through the bit patterns, or all that there are."""
    total = 1 << (8 * dtype.itemsize)
    stride = max(total // count - 1, 1) | 1
    return np.arange(0, total, stride, dtype=np.uint64).astype(f"u{dtype.itemsize}").view(dtype)


def _landmarks(dtype: np.dtype) -> np.ndarray:
    """Kinks, poles, seams between approximations, and where results underflow or overflow."""
    info = ml_dtypes.finfo(dtype)
    reach = np.log([float(info.max), float(info.tiny)])
    points = [0, 0.25, 0.5, 1, 1.5, 2, 3, 6, 0.5**0.5, 2**0.5, np.log(2) / 2, np.pi / 2, np.pi]
    edges = [info.smallest_subnormal, info.tiny, info.eps, 1 / float(info.eps), info.max]
    return np.abs([*points, *map(float, edges), *reach, *reach / np.log(2), *abs(reach) ** 0.5])


def _mixture(dtype: np.dtype, count: int, rng: np.random.Generator) -> np.ndarray:
    """Magnitudes of every size, but mostly those at which functions bend."""
    info = ml_dtypes.finfo(dtype)
    landmarks = rng.choice(_landmarks(dtype), count)
    offsets = rng.choice([-1, 1], count) * np.exp2(rng.uniform(-info.nmant - 2, 0, count))
    kinds = [
        np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp, count)),
        np.exp2(rng.uniform(-30, 30, count)),
        np.exp2(rng.uniform(-8, 4, count)),
        rng.uniform(0, 1, count),
        rng.uniform(0, 6, count),
        rng.uniform(0, 40, count),
        rng.uniform(0, 1.1 * info.maxexp, count),
        rng.integers(0, 40, count),
        landmarks * (1 + offsets),
        landmarks,
    ]
    return np.choose(rng.integers(0, len(kinds), count), kinds) * rng.choice([-1, 1], count)


def _sampled(case: Case, dtype: np.dtype, count: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    first, *others = (_mixture(dtype, count, rng) for _ in case.arguments)
    for other in others:  # ties, near ties and cancellation
        nudge = rng.choice([-1, 0, 1], count) * np.exp2(rng.uniform(-50, 0, count))
        related = first * (1 + nudge) * rng.choice([-1, 1], count)
        np.copyto(other, related, where=rng.random(count) < 0.1)
    args = dict(zip(case.arguments, [first, *others], strict=True))
    for name, (low, high) in case.ranges.items():
        size = abs(args[name])
        args[name] = np.maximum(np.where(size > high, high / size, size), low)
    return [arg.astype(dtype) + dtype.type(0) for arg in args.values()]  # mpmath has no -0.0


def inputs(case: Case, dtype: np.dtype, count: int) -> list[np.ndarray]:
    """Samples, and for one argument a sweep of the bit patterns: all of them in a 16-bit type."""
    with np.errstate(all="ignore"):
        if len(case.arguments) > 1 or dtype.itemsize == 8:
            args = _sampled(case, dtype, count)
        elif dtype.itemsize == 2:
            args = [bit_patterns(dtype, 1 << 16)]
        else:
            args = [np.concatenate([bit_patterns(dtype, count), *_sampled(case, dtype, count)])]
        wide = [widened(arg) for arg in args]
        keep = np.isfinite(wide).all(axis=0)
        for limit in case.limits:
            if limit.covers:
                keep &= limit.covers(ml_dtypes.finfo(dtype), *wide)
    return [arg[keep] for arg in args]

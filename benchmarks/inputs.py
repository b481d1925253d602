"""Random shapes and data. Each depends only on the seed and a name, not on what else is run."""

import math
import zlib
from collections.abc import Callable

import ml_dtypes
import numpy as np

from benchmarks.cell import Draw, Options

K, M = 1 << 10, 1 << 20
DTYPES = tuple(map(np.dtype, (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)))
_CACHE_LINE = 64

Shape = tuple[int, ...]
Domain = Callable[[np.random.Generator, Shape], np.ndarray]


def generator(options: Options, name: str) -> np.random.Generator:
    return np.random.default_rng([options.seed, zlib.crc32(name.encode())])


def odd_shape(options: Options, elements: int, *inner: int) -> Shape:
    """About `elements` in all. The axes after the first are near `inner`, or equal if under 16."""
    rng = generator(options, f"{elements} {inner}")

    def odd(length: float, spread: float) -> int:
        return int(length * rng.uniform(1 - spread, 1 + spread)) | 1

    axes = [length if length < 16 else odd(length, 0.1) for length in inner]
    return odd(min(elements, options.max_elements or elements) / math.prod(axes), 0.03), *axes


def normal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return 2 * rng.standard_normal(shape, np.float32)


def between(low: float, high: float) -> Domain:
    return lambda rng, shape: rng.uniform(low, high, shape)


def magnitudes(low: float, high: float) -> Domain:
    """Every power of ten in the range is as likely as any other."""
    return lambda rng, shape: np.exp(rng.uniform(math.log(low), math.log(high), shape))


def either_sign(domain: Domain) -> Domain:
    return lambda rng, shape: domain(rng, shape) * rng.choice([-1, 1], shape)


def coin(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.random(shape, np.float32) < 0.5


def half_zeros(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return normal(rng, shape) * coin(rng, shape)


def arrays(*inputs: tuple[Domain, Shape], dtype: np.dtype = DTYPES[0]) -> Draw:
    """Draws an array for each domain and shape. Booleans stay boolean."""

    def draw(rng: np.random.Generator) -> list[np.ndarray]:
        drawn = (np.asarray(domain(rng, shape)) for domain, shape in inputs)
        return [array if array.dtype == bool else array.astype(dtype) for array in drawn]

    return draw


def aligned_zeros(array: np.ndarray) -> np.ndarray:
    """Like a dense array, but aligned as PyTorch's and JAX's own are and NumPy's are not."""
    block = np.zeros(array.nbytes + _CACHE_LINE, np.uint8)
    start = -block.ctypes.data % _CACHE_LINE
    return np.ndarray(array.shape, array.dtype, block, start, array.strides)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(array)
    copy[...] = array
    return copy

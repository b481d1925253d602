"""Functions that no device has an instruction for, written once in the graph language.

An expansion gets symbols of float32 or float64. Besides meeting its error bound, each avoids
subnormal intermediates, on which processors slow down.
"""

from eltwise.backends.approx import (  # noqa: F401 - they register their expansions
    activations,
    arithmetic,
    error_function,
    exponential,
    inverse_trigonometric,
    logarithm,
    trigonometric,
)
from eltwise.backends.approx.toolkit import EXPANSIONS

__all__ = ["EXPANSIONS"]

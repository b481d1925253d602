"""The catalogue: each built-in is a short formula with its docstring and its error bound."""

from eltwise.ops import numpy_names  # noqa: F401 - registers them

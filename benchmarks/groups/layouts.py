"""Operands that are not plain contiguous arrays of one shape."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

import eltwise as ew
from benchmarks.cell import Cell, Draw, Options
from benchmarks.group import Group
from benchmarks.groups.catalogue import verdicts
from benchmarks.inputs import M, Shape, arrays, normal, odd_shape
from benchmarks.usage import USAGE, native, np_sigmoid

# The usual spellings work in place on silu(x), which an outer product outgrows.
_OUTER_SWIGLU = replace(
    USAGE["swiglu"].spellings,
    torch=lambda x, up, **out: torch.mul(native.silu(x), up, **out),
    numpy=lambda x, up, **out: np.multiply(x * np_sigmoid(x), up, **out),
)


def _pair(first: Shape, second: Shape | None = None) -> Draw:
    return arrays((normal, first), (normal, first if second is None else second))


def _sliced(index: Any) -> dict[str, Any]:
    return {"view": lambda library, a, b: (a[index], b[index])}


def layouts(options: Options, elements: int) -> dict[str, dict[str, Any]]:
    """The `draw` and any `view` of two operands."""
    matrix = rows, columns = odd_shape(options, elements, 1024)
    threes, sevens = odd_shape(options, elements, 3), odd_shape(options, elements, 7)
    return {
        "both transposed": {"draw": lambda rng: [a.T for a in _pair(matrix)(rng)]},
        "one transposed": {"draw": _pair(matrix, matrix[::-1]), "view": lambda _, a, b: (a, b.T)},
        "sliced": {"draw": _pair((rows, columns + 12)), **_sliced(np.s_[:, 5:-7])},
        "every other": {"draw": _pair((rows, 2 * columns)), **_sliced(np.s_[:, ::2])},
        "reversed": {"draw": _pair(matrix), "view": lambda xp, a, b: (xp.flip(a, (1,)), b)},
        "inner 3, broadcast": {"draw": _pair(threes, (3,))},
        "inner 7, broadcast": {"draw": _pair(sevens, (7,))},
        "inner 3 of 4": {"draw": _pair((threes[0], 4)), **_sliced(np.s_[:, :3])},
        "inner 7 of 8": {"draw": _pair((sevens[0], 8)), **_sliced(np.s_[:, :7])},
        "row broadcast": {"draw": _pair(matrix, (columns,))},
        "column broadcast": {"draw": _pair(matrix, (rows, 1))},
        "outer product": {"draw": _pair((rows, 1), (columns,))},
        "0-d operand": {"draw": _pair(matrix, ())},
    }


def cells(options: Options) -> Iterator[Cell]:
    for name, layout in layouts(options, M).items():
        swiglu = _OUTER_SWIGLU if name == "outer product" else USAGE["swiglu"].spellings
        yield Cell(f"{name}: add", ew.add, spellings=USAGE["add"].spellings, **layout)
        yield Cell(f"{name}: swiglu", ew.swiglu, spellings=swiglu, **layout)


GROUP = Group(
    "float32, forward, with about 1M results: `a + b`, which is all memory, and `silu(a) * b`. "
    "Views are taken before timing, except that JAX has none and PyTorch no reversed one: they "
    "index inside the call. With both operands transposed, JAX is given row-major copies. The "
    "floor counts only the elements that are used.",
    cells,
    verdicts,
    quick=r"^(one transposed|column broadcast): swiglu$",
)

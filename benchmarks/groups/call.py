"""What a call costs when the arrays are too small to hide it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.cell import Call, Cell, Options, Record
from benchmarks.group import Group
from benchmarks.groups.builtins import backward_cell, forward_cell
from benchmarks.groups.fused import snake
from benchmarks.inputs import K, normal, odd_shape
from benchmarks.interfaces import Interface
from benchmarks.scores import Verdict, near_yardstick
from benchmarks.tables import comparison_table

_YARDSTICK = "`np.tanh`"


def cells(options: Options) -> Iterator[Cell]:
    shape = odd_shape(options, K)

    def numpy_tanh(interface: Interface, rng: np.random.Generator) -> Call:
        return partial(np.tanh, normal(rng, shape))

    names = ("tanh", "relu", "add", "gelu", "gelu tanh", "clamp", "combine")
    for cell in (
        *(forward_cell(name, shape) for name in names),
        replace(forward_cell("snake", shape), name="a fused formula forward", op=snake),
        *(backward_cell(name, shape) for name in ("relu", "gelu")),
    ):
        yield replace(cell, yardstick=numpy_tanh)


def verdicts(records: Sequence[Record]) -> Iterator[Verdict]:
    forward = [record for record in records if record["cell"].endswith("forward")]
    return near_yardstick(1.5, f"{_YARDSTICK}, forward", forward)


GROUP = Group(
    f"float32, about 1K elements, interleaved with {_YARDSTICK} on as many. `gelu tanh`, `clamp` "
    "and `combine` pass settings by keyword.",
    cells,
    verdicts,
    quick=r"^(tanh|clamp) forward$",
    paragraphs=partial(comparison_table, yardstick=_YARDSTICK),
)

"""What a call costs when the arrays are too small to hide it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.cell import Call, Cell, Options, Record, Spellings
from benchmarks.group import Group
from benchmarks.groups.builtins import backward_cell, forward_cell
from benchmarks.groups.fused import cells_of_size, snake
from benchmarks.inputs import K, normal, odd_shape
from benchmarks.interfaces import Interface, through_numpy
from benchmarks.scores import Verdict, mean_at_least, near_yardstick
from benchmarks.tables import comparison_table

_YARDSTICK = "the host's own op"
_TRAINING = "forward and backward"


def cells(options: Options) -> Iterator[Cell]:
    shape = odd_shape(options, K)

    def host_op(interface: Interface, rng: np.random.Generator) -> Call:
        x = normal(rng, shape)
        return (
            partial(np.tanh, x)
            if interface is through_numpy
            else partial(torch.relu, torch.tensor(x))
        )

    names = ("tanh", "relu", "add", "gelu", "gelu tanh", "clamp", "combine")
    training = cells_of_size(options, K) if options.interface == "pytorch" else ()
    for cell in (
        *(forward_cell(name, shape) for name in names),
        replace(forward_cell("snake", shape), name="a fused formula forward", op=snake),
        *(backward_cell(name, shape) for name in ("relu", "gelu")),
        *map(_beside_pytorch_alone, training),
    ):
        yield replace(cell, yardstick=host_op)


def _beside_pytorch_alone(cell: Cell) -> Cell:
    """The target for a small training step is set against PyTorch's own modes."""
    spellings = Spellings(torch=cell.spellings.torch)
    return replace(cell, name=f"{cell.name}, {_TRAINING}", spellings=spellings)


def verdicts(records: Sequence[Record]) -> Iterator[Verdict]:
    forward = [record for record in records if record["cell"].endswith("forward")]
    yield from near_yardstick(1.5, f"{_YARDSTICK}, forward", forward)
    if training := [record for record in records if record["cell"].endswith(_TRAINING)]:
        yield from mean_at_least(2, training)


GROUP = Group(
    f"float32, about 1K elements, interleaved with {_YARDSTICK} (`np.tanh` or `torch.relu`) on as "
    "many. `gelu tanh`, `clamp` and `combine` pass settings by keyword. Through PyTorch, the fused "
    "formulas follow, under autograd.",
    cells,
    verdicts,
    quick=r"^(tanh|clamp) forward$",
    paragraphs=partial(comparison_table, yardstick=_YARDSTICK),
)

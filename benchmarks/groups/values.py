"""Whether speed depends on the values: subnormal intermediates and slow paths show here."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.cell import Call, Cell, Options
from benchmarks.group import Group
from benchmarks.groups.builtins import backward_cell, forward_cell
from benchmarks.inputs import Domain, M, either_sign, magnitudes, odd_shape
from benchmarks.interfaces import Interface
from benchmarks.scores import near_yardstick
from benchmarks.tables import comparison_table

_YARDSTICK = "ordinary inputs"
_RANGES = {"far tails": magnitudes(5, 1000), "tiny": magnitudes(1e-37, 1e-10)}
_FORWARD = ("exp", "expm1", "log", "tanh", "sin", "erf", "erfc", "sigmoid", "softplus", "mish")
_BOTH_WAYS = ("silu", "gelu", "gelu tanh")


def _on_range(ordinary: Cell, label: str, domain: Domain) -> Cell:
    def draw(rng: np.random.Generator) -> list[np.ndarray]:
        x, *others = ordinary.draw(rng)
        return [domain(rng, x.shape).astype(x.dtype), *others]

    def on_ordinary_inputs(interface: Interface, rng: np.random.Generator) -> Call:
        return interface(ordinary, ordinary.draw(rng)).allocating

    name = f"{ordinary.name}, {label}"
    return replace(ordinary, name=name, draw=draw, yardstick=on_ordinary_inputs)


def cells(options: Options) -> Iterator[Cell]:
    shape = odd_shape(options, M)
    for cell in (
        *(forward_cell(name, shape) for name in (*_FORWARD, *_BOTH_WAYS)),
        *(backward_cell(name, shape) for name in _BOTH_WAYS),
    ):
        for label, domain in _RANGES.items():
            is_signed = cell.op.__name__ != "log"
            yield _on_range(cell, label, either_sign(domain) if is_signed else domain)


GROUP = Group(
    "float32, about 1M elements, with magnitudes from 5 to 1000 (far tails) or from 1e-37 to 1e-10 "
    "(tiny), interleaved with our own call on ordinary inputs. The two should take the same time; "
    "the verdict allows a quarter more.",
    cells,
    partial(near_yardstick, 1.25, _YARDSTICK),
    quick=r"^gelu forward",
    paragraphs=partial(comparison_table, yardstick=_YARDSTICK),
)

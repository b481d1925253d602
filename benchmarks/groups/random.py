"""Formulas and broadcasts that nobody has tuned for, drawn afresh from each seed."""

from collections.abc import Iterator, Sequence

import numpy as np

import eltwise as ew
from benchmarks.cell import Cell, Options, Pass, Record, Spellings
from benchmarks.formulas import random_formula
from benchmarks.group import Group
from benchmarks.groups.fused import verdicts
from benchmarks.inputs import K, M, Shape, arrays, generator, odd_shape
from benchmarks.tables import comparison_table, shape_text, table
from eltwise.cli.translation import translate

SIZES = {"64K": 64 * K, "256K": 256 * K, "1M": M, "4M": 4 * M}
MOST_INPUTS = 6
_SHARE_BROADCAST = 0.6  # of the inputs after the first


def _unit_normal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _shapes(options: Options, rng: np.random.Generator, elements: int, count: int) -> list[Shape]:
    """The result's shape, with two to four axes, and then that of `count` operands in any order."""
    shares = rng.dirichlet([3] * rng.integers(2, 5))
    whole = odd_shape(
        options, elements, *(max(3, int(elements**share) | 1) for share in shares[1:])
    )

    def operand() -> Shape:
        if rng.random() >= _SHARE_BROADCAST:
            return whole
        kept = np.where(rng.random(len(whole)) < 0.5, whole, 1).tolist()
        return tuple(kept[next((n for n, size in enumerate(kept) if size > 1), len(kept)) :])

    operands = [whole, *(operand() for _ in range(count - 1))]
    return [whole, *(operands[place] for place in rng.permutation(count))]


def cells(options: Options) -> Iterator[Cell]:
    for size, elements in SIZES.items():
        for count in range(1, MOST_INPUTS + 1):
            name = f"{count} input{'s' * (count > 1)} {size}"
            rng = generator(options, f"formula of {name}")
            text = random_formula(rng, count, unary=rng.integers(2, 7), repeats=rng.integers(1, 4))
            whole, *operands = _shapes(options, rng, elements, count)
            yield Cell(
                name,
                ew.parse(text),
                arrays(*((_unit_normal, shape) for shape in (*operands, whole))),
                Spellings(translate(text, "torch"), translate(text, "jax")),
                passes=Pass.BOTH,
                note=text,
            )


def paragraphs(records: Sequence[Record]) -> Iterator[str]:
    yield from comparison_table(records)
    yield table(
        [
            {
                "Cell": record["cell"],
                "Formula": f"`{record['note']}`",
                "Inputs, in order of appearance": ", ".join(map(shape_text, record["shapes"][:-1])),
            }
            for record in records
        ]
    )


GROUP = Group(
    "float32, forward and then backward, with every gradient. Each seed draws new formulas of 1 to "
    f"{MOST_INPUTS} inputs, and new shapes of two to four axes, along any of which an input may be "
    "broadcast. The peers enter as they do for the fused formulas, with their native functions.",
    cells,
    verdicts,
    quick=r"^3 inputs 256K$",
    paragraphs=paragraphs,
)

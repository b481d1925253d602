"""Every op, forward, in all four types."""

from collections.abc import Iterator, Sequence

from benchmarks.cell import Cell, Options, Record
from benchmarks.group import Group
from benchmarks.inputs import DTYPES, M, arrays, odd_shape
from benchmarks.scores import Verdict, mean_at_least, none_below
from benchmarks.usage import USAGE
from eltwise.op import CATALOGUE


def cells(options: Options) -> Iterator[Cell]:
    shape = odd_shape(options, M)
    for dtype in DTYPES:
        for name, usage in sorted(USAGE.items()):
            draw = arrays(*((domain, shape) for domain in usage.domains), dtype=dtype)
            yield Cell(
                f"{name} {dtype}",
                CATALOGUE[name],
                draw,
                usage.spellings,
                usage.settings,
                spare_compiles=True,
            )


def verdicts(records: Sequence[Record]) -> Iterator[Verdict]:
    yield from mean_at_least(2, records)
    yield from none_below(0.9, records)


GROUP = Group(
    "Every op, forward, on about 1M elements within its domain. Inductor takes part in every cell, "
    "but compiles once for any length and has no preallocated form here, so that its disk cache "
    "serves every seed: only the first run pays for the compiles. The symbolic length costs it up "
    "to 5 µs a call. numexpr has no 16-bit types.",
    cells,
    verdicts,
    quick=r"^(log float32|exp float64|tanh bfloat16)$",
)

"""The comparisons that the manual and the chart summarise."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.cell import Record
from benchmarks.runs import Run, records_of


class Work(NamedTuple):
    title: str
    short_title: str | None  # for the chart and the README, which show only those that have one
    group: str
    interface: str = "numpy"
    cpu: str = "native"


WORK = (
    Work("Fused formulas", "Fused formulas", "fused"),
    Work("Fused formulas, through autograd", "Fused, autograd", "fused", "pytorch"),
    Work("Random formulas", "Random formulas", "random"),
    Work("Random formulas, through autograd", "Random, autograd", "random", "pytorch"),
    Work("Common built-ins", "Common built-ins", "builtins"),
    Work("Common built-ins on tensors, 1M", None, "builtins", "pytorch"),
    Work("Every built-in, four types", "Every built-in", "catalogue"),
    Work("Strides and broadcasts", "Strides, broadcasts", "layouts"),
    Work("AVX2: fused formulas, 1M", None, "fused", cpu="avx2"),
    Work("AVX2: random formulas, 64K and 1M", None, "random", cpu="avx2"),
    Work("AVX2: common built-ins, 64K and 1M", None, "builtins", cpu="avx2"),
)


def comparisons(runs: Sequence[Run]) -> Iterator[tuple[Work, list[Record]]]:
    """Those that were run."""
    for work in WORK:
        if records := records_of(runs, work.group, work.interface, work.cpu):
            yield work, records

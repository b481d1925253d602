"""What each module in `groups` provides."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.cell import Options, Record
from benchmarks.comparison import compare
from benchmarks.scores import Verdict
from benchmarks.tables import comparison_table


@dataclass(frozen=True)
class Group:
    about: str  # the paragraph above its table
    cells: Callable[[Options], Iterable[Any]]  # anything with a `name` that `measure` accepts
    verdicts: Callable[[Sequence[Record]], Iterable[Verdict]]
    quick: str  # a pattern for the names of the cells that `--quick` runs
    measure: Callable[[Any, Options, Record | None], Record] = compare
    paragraphs: Callable[[Sequence[Record]], Iterable[str]] = comparison_table

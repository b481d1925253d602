"""A planned call as the flat words that the native entry runs.

A call's operands are numbered: first its arrays and numbers as they appear among the arguments,
then the program's constants, then the arrays that it allocates. The words are, in order:

    the address of the result's template
    a count, and that many constants
    a count, and that many `Order` checks
    a count, and that many `Overlap` checks
    a count, and that many `Allocation`s, each followed by its shape and strides
    a count, and that many `Notice`s
    a count, and that many launches, each preceded by its length
"""

import array
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, TypeAlias

from eltwise.arrays.library import ArrayLibrary
from eltwise.arrays.ndarray import numpy_type
from eltwise.plan.layout import Layout

MAX_OPERANDS = 512

# The result, with an operand's number in place of each array.
Template: TypeAlias = "int | tuple[Template, ...] | None"


class Order(NamedTuple):
    """Two numbers of which the first must not be the greater."""

    lower: int
    upper: int
    refuse: int  # the address of a callable that raises


class Notice(NamedTuple):
    """One of the caller's arrays, and the address of a callable to tell that it is written."""

    written: int
    notify: int


class Overlap(NamedTuple):
    """Two operands whose byte ranges must be apart, or else may coincide exactly."""

    written: int
    written_low: int
    written_high: int
    other: int
    other_low: int
    other_high: int
    may_coincide: int


class Allocation(NamedTuple):
    allocator: int  # the address of a callable that makes the array, or 0 to leave it to NumPy
    dtype: int
    rank: int


class Program(NamedTuple):
    result: Template
    constants: Sequence[float]
    orders: Sequence[tuple[int, int, Callable[[], NoReturn]]]
    overlaps: Sequence[Overlap]
    allocations: Sequence[Layout]
    written: Sequence[int]
    launches: Sequence[Sequence[int]]

    def assemble(self, library: ArrayLibrary) -> tuple[bytes, list[object]]:
        """The words, and the objects whose addresses they hold."""
        referenced: list[object] = []

        def address(value: object) -> int:
            referenced.append(value)
            return id(value)

        def allocation(layout: Layout) -> Sequence[int]:
            if allocator := library.allocator(layout):
                return Allocation(address(allocator), 0, 0)
            header = Allocation(0, address(numpy_type(layout.dtype)), len(layout.shape))
            return (*header, *layout.shape, *layout.strides)

        notify = library.mark_written
        sections = (
            [array.array("q", array.array("d", [value]).tobytes()) for value in self.constants],
            [Order(lower, upper, address(refuse)) for lower, upper, refuse in self.orders],
            self.overlaps,
            [allocation(layout) for layout in self.allocations],
            [Notice(position, address(notify)) for position in self.written if notify],
            [(len(launch), *launch) for launch in self.launches],
        )
        words = array.array("q", [address(self.result)])
        for section in sections:
            words.append(len(section))
            for item in section:
                words.extend(item)
        return words.tobytes(), referenced

"""A planned call as the flat words that the native entry runs.

A call's operands are numbered: first its arrays and numbers as they appear among the arguments,
then the program's constants, then the arrays that it allocates. The words are, in order:

    the address of the result's template
    a count, and that many constants
    a count, and that many `Overlap` checks
    a count, and that many `Allocation`s, each followed by its shape and strides
    a count, and that many launches, each preceded by its length
"""

import array
import struct
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from eltwise.arrays import pool
from eltwise.arrays.ndarray import numpy_type
from eltwise.plan.layout import Layout

MAX_OPERANDS = 512

# The result, with an operand's number in place of each array.
Template: TypeAlias = "int | tuple[Template, ...] | None"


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


def assemble(
    result: Template,
    constants: Sequence[float],
    overlaps: Sequence[Overlap],
    allocations: Sequence[Layout],
    launches: Sequence[Sequence[int]],
) -> tuple[bytes, list[object]]:
    """The words, and the objects whose addresses they hold."""
    referenced: list[object] = []

    def address(value: object) -> int:
        referenced.append(value)
        return id(value)

    count = len(constants)
    words = [
        address(result),
        count,
        *struct.unpack(f"{count}q", struct.pack(f"{count}d", *constants)),
    ]
    words.append(len(overlaps))
    for overlap in overlaps:
        words += overlap
    words.append(len(allocations))
    for layout in allocations:
        dtype, allocator = numpy_type(layout.dtype), 0
        if layout.nbytes >= pool.SMALLEST_POOLED:
            size = pool.block_size(layout.nbytes)
            allocator = address(partial(pool.allocate, size, layout.shape, dtype, layout.strides))
        words += (
            *Allocation(allocator, address(dtype), len(layout.shape)),
            *layout.shape,
            *layout.strides,
        )
    words.append(len(launches))
    for launch in launches:
        words += (len(launch), *launch)
    return array.array("q", words).tobytes(), referenced

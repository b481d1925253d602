"""What a kernel's code depends on, and the parameters that it takes at run time.

Sizes and strides are parameters, so a pattern of layouts has one kernel whatever the sizes.
"""

import enum
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from eltwise.graph.dtypes import DType
from eltwise.graph.node import Node, fingerprint, leaves

Word = TypeVar("Word")


class Lanes(enum.Enum):
    """Where the elements of one vector lie."""

    SAME = enum.auto()
    DENSE = enum.auto()
    REVERSED = enum.auto()
    ALTERNATE = enum.auto()  # every second element
    STRIDED = enum.auto()


class Blocking(enum.Enum):
    """How the last two axes of a tile are divided, so that operands can be staged in buffers."""

    FLAT = enum.auto()  # many short rows, swept as one long one
    SQUARES = enum.auto()  # for operands that are dense down the columns
    BANDS = enum.auto()  # a few long rows, whose sums down the columns have subtotals


class Pattern(NamedTuple):
    dtype: DType
    swapped: bool
    moves: tuple[bool, ...]  # along each axis
    lanes: Lanes  # for a sum, as its totals are stored
    staged: bool = False

    @property
    def pitch(self) -> int | None:
        """The bytes from one lane to the next, where the pattern fixes them."""
        elements = {Lanes.DENSE: 1, Lanes.REVERSED: -1, Lanes.ALTERNATE: 2}.get(self.lanes)
        return elements * self.dtype.size if elements and self.moves[-1] else None


class Output(NamedTuple):
    pattern: Pattern
    value: Node
    keep: Node | None
    summed: bool


class KernelSpec(NamedTuple):
    compute: DType
    rank: int
    blocking: Blocking | None
    most_copies: int  # of the vector loop's body, besides the masked one
    inputs: tuple[tuple[Node, Pattern], ...]
    outputs: tuple[Output, ...]

    @property
    def roots(self) -> tuple[Node, ...]:
        return tuple(root for item in self.outputs for root in (item.value, item.keep) if root)

    def key(self) -> str:
        """Equal for equal kernels, in any process."""
        outputs = [(item.pattern, item.keep is None, item.summed) for item in self.outputs]
        inputs = [(leaf.attr, pattern) for leaf, pattern in self.inputs]
        return repr((self[:4], inputs, outputs, fingerprint(self.roots)))


@lru_cache(maxsize=256)
def number_slots(roots: tuple[Node, ...]) -> list[int]:
    return [leaf.attr for leaf in leaves(roots, "number")]


class Walk(NamedTuple, Generic[Word]):
    """Where an operand starts and how it advances, in bytes."""

    slot: Word
    offset: Word
    strides: Sequence[Word]  # from one element to the next, along each axis
    steps: Sequence[Word]  # from one tile to the next
    ahead: Word  # from an element to the one that is prefetched
    reader: Word  # the addresses of a staged operand's movers
    writer: Word


class Parameters(NamedTuple, Generic[Word]):
    """A kernel's run-time description: integers on the way in, IR values inside."""

    prefetching: Word
    streaming: Word  # whether to store past the cache
    block_rows: Word
    extents: Sequence[Word]
    tile: Sequence[Word]
    tile_counts: Sequence[Word]
    walks: Sequence[Walk[Word]]  # the inputs, then the outputs
    numbers: Sequence[Word]  # where each of `number_slots` is found


def write_parameters(parameters: Parameters[int]) -> list[int]:
    prefetching, streaming, block_rows, extents, tile, tile_counts, walks, numbers = parameters
    words = [prefetching, streaming, block_rows, *extents, *tile, *tile_counts]
    for slot, offset, strides, steps, *others in walks:
        words += (slot, offset, *strides, *steps, *others)
    return [*words, *numbers]


def read_parameters(spec: KernelSpec, words: Iterator[Word]) -> Parameters[Word]:
    def take(count: int = spec.rank) -> list[Word]:
        return list(islice(words, count))

    def walk() -> Walk[Word]:
        return Walk(next(words), next(words), take(), take(), *take(3))

    return Parameters(
        next(words),
        next(words),
        next(words),
        take(),
        take(),
        take(),
        [walk() for _ in (*spec.inputs, *spec.outputs)],
        take(len(number_slots(spec.roots))),
    )

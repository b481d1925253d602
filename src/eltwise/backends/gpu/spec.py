"""What a kernel's source depends on. Sizes and strides are not part of it."""

from typing import NamedTuple

from eltwise.backends.gpu.device import Target
from eltwise.graph.dtypes import DType
from eltwise.graph.node import Node


class Pattern(NamedTuple):
    dtype: DType
    across: tuple[bool, ...]  # which of its jumps are not 0
    down: tuple[bool, ...]
    is_unit: bool  # its innermost jump is one element
    is_vector: bool


class Output(NamedTuple):
    pattern: Pattern
    value: Node
    keep: Node | None
    summed: bool


class KernelSpec(NamedTuple):
    target: Target
    compute: DType
    index_bits: int
    lanes: int
    unroll: int
    walks_down: bool
    is_padded: bool  # each row ends in a partial vector
    crosses_rows: bool  # a vector may hold the end of one row and the start of the next
    inputs: tuple[tuple[Node, Pattern], ...]
    outputs: tuple[Output, ...]

    @property
    def patterns(self) -> list[Pattern]:
        return [pattern for _, pattern in self.inputs] + [item.pattern for item in self.outputs]

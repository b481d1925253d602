"""The memory that a build reserves, and the account of all that a component holds."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from eltwise.arrays.gpu import GpuPlace
from eltwise.arrays.library import Block, Place
from eltwise.layers.kinds import on_queue
from eltwise.plan.layout import Layout

# Below this the allocators are faster than a buffer, and as steady.
SMALLEST_RESERVED = 32 << 10
# In `y = layer.forward(x)`, the last result is still held while the next is written.
COPIES = 2


class Buffer:
    """Room for one result, which is reused only once nobody can reach what it last held."""

    def __init__(self, place: Place, room: int) -> None:
        self._place = place
        self._room = room
        self._is_queued = isinstance(place, GpuPlace)
        self._stream: Any = None
        self._blocks: list[Block] = []

    @property
    def nbytes(self) -> int:
        return len(self._blocks) * self._room

    def take(self, layout: Layout, operands: Sequence[Any]) -> Any:
        """An array for a call on these operands to write, or None if every copy is held."""
        stream = self._place.stream(operands) if self._is_queued else None  # type: ignore[attr-defined]
        # Only its own stream orders a write after the queued reads of the last result.
        if not self._blocks or stream != self._stream:
            self._blocks = [self._place.block(self._room) for _ in range(COPIES)]
            self._stream = stream
        for block in self._blocks:
            if (array := block(layout)) is not None:
                return on_queue(array, stream) if self._is_queued else array
        return None


class MemoryStats(NamedTuple):
    """Bytes held. The CPU's memory is the host's. State is the room reserved for results."""

    host_parameter_bytes: int = 0
    host_state_bytes: int = 0
    host_gradient_bytes: int = 0
    device_parameter_bytes: int = 0
    device_state_bytes: int = 0
    device_gradient_bytes: int = 0

    @classmethod
    def on(
        cls, place: Place, *, parameter: int = 0, state: int = 0, gradient: int = 0
    ) -> "MemoryStats":
        counts = (parameter, state, gradient)
        return cls(*counts) if place.device == "cpu" else cls(0, 0, 0, *counts)

    @property
    def host_bytes(self) -> int:
        return sum(self[:3])

    @property
    def device_bytes(self) -> int:
        return sum(self[3:])

    @property
    def total_bytes(self) -> int:
        return sum(self)

    def __add__(self, other: "MemoryStats") -> "MemoryStats":  # type: ignore[override]
        return MemoryStats(*map(operator.add, self, other))

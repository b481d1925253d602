"""Sweeps a tile in blocks of its last two axes, with awkward operands staged on the stack.

A routine of `movers.py` copies such an operand's block to or from a buffer, in which it is dense,
or adds up the terms that the sweep has left there. The formula itself only meets plain vectors.
"""

from collections.abc import Callable, Sequence
from functools import partial

from eltwise.backends.cpu.ir import Value
from eltwise.backends.cpu.memory import Memory
from eltwise.backends.cpu.movers import Transfer
from eltwise.backends.cpu.spec import Blocking, Lanes, Pattern
from eltwise.backends.cpu.sweep import Cursor, Operands
from eltwise.backends.cpu.vectors import Vectors
from eltwise.graph.node import Node

SQUARE = 64
# A subtotal has the compute type, and takes this many terms before it joins a float64 total.
_TERMS_PER_SUBTOTAL = 16
_MARGIN = 64  # bytes on each side of a buffer, for whole vectors to run over into


def buffer_capacity(buffers: int) -> int:
    """The most elements in a flat block, or in a row of subtotals."""
    return max(min(4096, 16384 // max(buffers, 1) // 64 * 64), 64)


def _advanced(operands: Operands, axis: int, index: Value) -> Operands:
    """The operands of another block, which the same buffers hold."""
    return operands.map(lambda cursor: cursor if cursor.is_buffer else cursor.advanced(axis, index))


class Blocks:
    def __init__(
        self,
        vectors: Vectors,
        blocking: Blocking,
        rows: Value,
        extents: Sequence[Value],
        sweep: Callable[[Sequence[Value], Operands], None],
    ) -> None:
        """`sweep` emits one block, given operands that have only the block's axes."""
        self._vectors = vectors
        self._function = vectors.function
        self._blocking = blocking
        self._rows = rows
        self._columns = self._function.word(SQUARE if blocking is Blocking.SQUARES else extents[-1])
        self._extents = extents
        self._sweep = sweep

    def emit(self, operands: Operands) -> None:
        down = len(self._extents) - 2
        self._loops = [(axis, self._function.word(1)) for axis in range(down)]
        if any(cursor.mover and not cursor.pattern.moves[down] for _, cursor in operands.sums):
            self._loops.append((down, self._rows * _TERMS_PER_SUBTOTAL))
        self._around_subtotals = len(self._loops)
        if self._blocking is not Blocking.BANDS:
            self._loops.append((down, self._rows))
        buffers = sum(cursor.mover is not None for group in operands for _, cursor in group)
        self._capacity = buffer_capacity(buffers)
        if self._blocking is Blocking.SQUARES:
            self._loops.append((down + 1, self._columns))
            self._capacity = SQUARE * SQUARE
        self._descend(0, operands, self._extents)

    def _descend(self, depth: int, operands: Operands, sizes: Sequence[Value]) -> None:
        loads, stores, sums = map(list, operands)
        afterwards = []
        for group in (loads, stores, sums):
            for position, (item, cursor) in enumerate(group):
                if cursor.mover and depth == self._depth_of(cursor, is_summed=group is sums):
                    buffer, move = self._stage(item, cursor, sizes, is_summed=group is sums)
                    group[position] = item, buffer
                    if group is loads:
                        move()
                    else:
                        afterwards.append(move)
        operands = Operands(loads, stores, sums)
        if depth == len(self._loops):
            self._block(operands, *sizes[-2:])
        else:
            axis, step = self._loops[depth]
            with self._function.range(0, sizes[axis], step) as start:
                inner = [*sizes[:axis], (sizes[axis] - start).min(step), *sizes[axis + 1 :]]
                self._descend(depth + 1, _advanced(operands, axis, start), inner)
        for move in afterwards:
            move()

    def _depth_of(self, cursor: Cursor, *, is_summed: bool) -> int:
        """How many of the loops lie around the staging. What repeats down rows is staged once."""
        *outer, moves_down, _ = cursor.pattern.moves
        if moves_down:
            return len(self._loops)
        if is_summed:
            return self._around_subtotals
        return max((axis + 1 for axis, moves in enumerate(outer) if moves), default=0)

    def _stage(
        self, item: Node, cursor: Cursor, sizes: Sequence[Value], *, is_summed: bool
    ) -> tuple[Cursor, Callable[[], object]]:
        """The buffer that stands in for an operand, and what emits the move between the two."""
        function, size, (_, swapped, moves, *_) = self._function, item.dtype.size, cursor.pattern
        buffer = function.allocate(f"[{self._capacity * size + 2 * _MARGIN} x i8]") + _MARGIN
        rows, pitch = sizes[-2].min(self._rows), self._columns * size
        if is_summed and not moves[-2]:
            Memory(self._vectors).clear(buffer, rows * pitch)
        down, across = cursor.strides[-2:]
        transfer = Transfer(cursor.at, down, across, buffer, pitch, rows, sizes[-1])
        pattern = Pattern(item.dtype, swapped, moves, Lanes.DENSE)
        assert cursor.mover is not None
        move = partial(function.call, cursor.mover.cast("inttoptr", "ptr"), "void", *transfer)
        return Cursor(pattern, buffer, (pitch, function.word(size)), is_buffer=True), move

    def _block(self, operands: Operands, rows: Value, columns: Value) -> None:
        is_flat = self._blocking is Blocking.FLAT

        def in_block(cursor: Cursor) -> Cursor:
            moves = cursor.pattern.moves[-2:]
            pattern = cursor.pattern._replace(moves=(any(moves),) if is_flat else moves)
            return cursor._replace(pattern=pattern, strides=cursor.strides[is_flat - 2 :])

        # The terms of a sum along rows are only stored, and their mover adds them up.
        terms = [pair for pair in operands.sums if pair[1].is_buffer and pair[1].pattern.moves[-2]]
        sums = [pair for pair in operands.sums if pair not in terms]
        block = Operands(operands.loads, [*operands.stores, *terms], sums).map(in_block)
        self._sweep([rows * columns] if is_flat else [rows, columns], block)

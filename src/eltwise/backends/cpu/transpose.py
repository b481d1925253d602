"""Operands that are dense down a nest's columns instead of along its rows.

Gathering them element by element would waste most of every cache line. Instead the tile is swept in
blocks, and such an operand's block is transposed in registers, to or from a buffer on the stack.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from eltwise.backends.cpu.ir import Module, Value
from eltwise.backends.cpu.spec import Lanes
from eltwise.backends.cpu.sweep import Cursor, Operands
from eltwise.backends.cpu.vectors import Vectors
from eltwise.graph.node import Node

BLOCK_ROWS, BLOCK_COLUMNS = 64, 64
MOST_TRANSPOSED = 8  # for the stack's sake


def sweep_in_blocks(
    vectors: Vectors,
    extents: Sequence[Value],
    operands: Operands,
    sweep: Callable[[Sequence[Value], Operands], None],
) -> None:
    """Emit `sweep` for each two-dimensional block, on operands of which none is transposed."""
    function = vectors.function
    steps = [1] * (len(extents) - 2) + [BLOCK_ROWS, BLOCK_COLUMNS]
    with ExitStack() as loops:
        sizes = []
        for axis, (extent, step) in enumerate(zip(extents, steps, strict=True)):
            start = loops.enter_context(function.range(0, extent, step))
            operands = operands.advanced(axis, start)
            sizes.append((extent - start).min(step))
        rows, columns = sizes[-2:]
        copies_back: list[Callable[[], object]] = []

        def copy(size: int, *args: Value) -> None:
            function.call(_define_copy(function.module, vectors.lanes, size), "void", *args)

        def in_block(item: Node, cursor: Cursor, is_read: bool) -> tuple[Node, Cursor]:
            pattern = cursor.pattern._replace(moves=cursor.pattern.moves[-2:])
            size = pattern.dtype.size
            if pattern.lanes is not Lanes.TRANSPOSED:
                return item, Cursor(pattern, cursor.at, cursor.strides[-2:])
            buffer = function.allocate(f"[{BLOCK_ROWS * BLOCK_COLUMNS * size} x i8]")
            pitch = function.word(BLOCK_COLUMNS * size)
            inside, outside = (buffer, pitch), (cursor.at, cursor.strides[-1])
            if is_read:
                copy(size, *outside, *inside, columns, rows)
            else:
                copies_back.append(lambda: copy(size, *inside, *outside, rows, columns))
            return item, Cursor(
                pattern._replace(lanes=Lanes.DENSE), buffer, (pitch, function.word(size))
            )

        staged = Operands(
            *([in_block(*pair, group is operands.loads) for pair in group] for group in operands)
        )
        sweep((rows, columns), staged)
        for copy_back in copies_back:
            copy_back()


def _define_copy(module: Module, lanes: int, size: int) -> str:
    """`copy(source, pitch, target, pitch, rows, columns)`: target[c][r] = source[r][c]."""
    name, element = f"transpose{size}", f"i{8 * size}"
    function = module.define(name, "void", "ptr", "i64", "ptr", "i64", "i64", "i64")
    source, source_pitch, target, target_pitch, rows, columns = function.args
    vectors = Vectors(function, lanes)

    def places(row: Value, column: Value) -> tuple[Value, Value]:
        return source + (row * source_pitch + column * size), target + (
            column * target_pitch + row * size
        )

    whole_rows, whole_columns = rows & -lanes, columns & -lanes
    with (
        function.range(0, whole_rows, lanes) as row,
        function.range(0, whole_columns, lanes) as column,
    ):
        start, end = places(row, column)
        square = [
            (start + source_pitch * n).load(vectors.type(element), ", align 1")
            for n in range(lanes)
        ]
        for n, line in enumerate(_transposed(vectors, square)):
            (end + target_pitch * n).store(line, ", align 1")
    with function.range(0, rows) as row:
        first_left = (row < whole_rows).select(whole_columns, 0)
        with function.range(first_left, columns) as column:
            start, end = places(row, column)
            end.store(start.load(element, ", align 1"), ", align 1")
    return name


def _transposed(vectors: Vectors, square: list[Value]) -> list[Value]:
    """Interleaving the two halves rotates the bits of each element's place by one."""
    lanes, half = vectors.lanes, vectors.lanes // 2
    halves = [[n // 2 + n % 2 * lanes + first for n in range(lanes)] for first in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(square[:half], square[half:], strict=True)
        square = [vectors.shuffle(a, picks, b.text) for a, b in pairs for picks in halves]
    return square

"""Routines that move a block between an operand and a dense buffer, or add a buffer's terms up.

They know nothing of formulas, so each is compiled once and kernels are given its address. A buffer
has margins that whole vectors may run over into, but no byte outside an operand is touched.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from eltwise.backends.cpu.ir import Module, Value
from eltwise.backends.cpu.jit import Library
from eltwise.backends.cpu.memory import PREFETCH_DISTANCE, Memory
from eltwise.backends.cpu.target import Target
from eltwise.backends.cpu.vectors import Vectors


class Transfer(NamedTuple):
    """What every routine takes. Strides are in bytes."""

    at: Value
    down: Value
    across: Value
    buffer: Value
    pitch: Value
    rows: Value
    columns: Value

    def places(self, row: Value, column: Value | int, size: int) -> tuple[Value, Value]:
        """An element's address in the operand, and in the buffer."""
        outside = self.at + (row * self.down + self.across * column)
        return outside, self.buffer + (row * self.pitch + column * size)


class Mover(NamedTuple):
    routine: Callable[["Mover", Vectors, Transfer], None]
    size: int  # of an element in the buffer
    lanes: int
    writes: bool = False  # from the buffer to the operand

    def source(self) -> str:
        module = Module()
        function = module.define("move", "void", "ptr", "i64", "i64", "ptr", "i64", "i64", "i64")
        self.routine(self, Vectors(function, self.lanes), Transfer(*function.args))
        return str(module)

    def address(self) -> int:
        """Call this under the compile lock."""
        return _load(self).addresses["move"]

    @property
    def bits(self) -> str:
        return f"i{8 * self.size}"

    @property
    def float(self) -> str:
        return "float" if self.size == 4 else "double"

    def copy(self, outside: Value, inside: Value, type: str) -> None:
        source, target = (inside, outside) if self.writes else (outside, inside)
        target.store(source.load(type, ", align 1"), ", align 1")


@cache
def _load(mover: Mover) -> Library:
    return Library(repr((mover.routine.__name__, mover[1:])), mover.source, ["move"])


def choose_copy(
    target: Target, size: int, down: int, across: int, columns: int, *, writes: bool
) -> Mover:
    """The fastest routine that can copy an operand with these strides."""
    lanes = target.vector_bytes // max(size, 4)
    room = lanes * size - (columns - 1) * abs(across) - size  # in a vector, after one row
    is_regular = down >= 0 and not down % size and not across % size
    rows_in_a_vector = min(lanes // columns, room // down + 1 if down > 0 else lanes)
    if not writes and is_regular and room >= 0 and rows_in_a_vector > (across == 0):
        return Mover(pick_rows, size, lanes)
    if across == size:
        widest = min(target.vector_bytes // size, 1 << columns.bit_length() - 1)
        return Mover(copy_runs, size, widest, writes)
    if across == 0:
        return Mover(splat_rows, size, lanes)
    if down == size:
        return Mover(transpose, size, min(lanes, 1 << columns.bit_length() - 1), writes)
    return Mover(copy_elements, size, 1, writes)


def copy_elements(mover: Mover, vectors: Vectors, block: Transfer) -> None:
    function = vectors.function
    with function.range(0, block.columns) as column, function.range(0, block.rows) as row:
        mover.copy(*block.places(row, column, mover.size), mover.bits)


def copy_runs(mover: Mover, vectors: Vectors, block: Transfer) -> None:
    """Rows that are dense, and at least a vector long."""
    function = vectors.function
    with _covering(block.columns, mover.lanes) as column, function.range(0, block.rows) as row:
        mover.copy(*block.places(row, column, mover.size), vectors.type(mover.bits))


def splat_rows(mover: Mover, vectors: Vectors, block: Transfer) -> None:
    """One element for each row. What runs over the end of a row, the next one overwrites."""
    function = vectors.function
    with function.range(0, block.rows) as row:
        outside, inside = block.places(row, 0, mover.size)
        vector = vectors.splat(outside.load(mover.bits, ", align 1"))
        with function.range(0, block.pitch, mover.lanes * mover.size) as offset:
            (inside + offset).store(vector, ", align 1")


def pick_rows(mover: Mover, vectors: Vectors, block: Transfer) -> None:
    """Rows so short that one load spans as many as lie close, and one shuffle lines them up."""
    function, lanes, size = vectors.function, mover.lanes, mover.size
    memory, iota = Memory(vectors), vectors.integers(range(lanes))
    reach = block.across * (block.columns - 1)
    lowest = reach.min(0)
    span, down = (reach - lowest * 2) // size + 1, block.down // size  # in elements
    count = function.word(lanes) // block.columns
    count = down.eq(0).select(count, count.min((span * -1 + lanes) // down.max(1) + 1))

    # Exact for so few lanes, and vectors have no integer division.
    row = (iota * memory.in_lanes(function.word(1 << 16) // block.columns + 1)) >> 16
    column = iota - row * memory.in_lanes(block.columns)
    offsets = row * memory.in_lanes(block.down) + column * memory.in_lanes(block.across)
    picks = ((offsets - memory.in_lanes(lowest)) // size) & (lanes - 1)

    def pick(first: Value, mask: Value) -> None:
        outside, inside = block.places(first, 0, size)
        run = memory.load_run(outside + lowest, vectors.type(mover.bits), mask)
        memory.prefetch(outside + PREFETCH_DISTANCE, to_write=False)
        picked = [vectors.lane(run, vectors.lane(picks, lane)) for lane in range(lanes)]
        inside.store(vectors.from_lanes(picked), ", align 1")

    def spanning(rows: Value) -> Value:
        return iota < memory.in_lanes((rows - 1) * down + span)

    whole, first = spanning(count), function.variable(0)
    with function.loop() as proceed_if:
        proceed_if(first.value + count < block.rows)
        pick(first.value, whole)
        first.value += count
    pick(first.value, spanning(block.rows - first.value))


def transpose(mover: Mover, vectors: Vectors, block: Transfer) -> None:
    """An operand that is dense down its columns, by squares that are turned in registers."""
    function, lanes = vectors.function, mover.lanes
    with function.when(block.rows.min(block.columns) < lanes):
        copy_elements(mover, vectors, block)
        function.ret()
    with _covering(block.columns, lanes) as column, _covering(block.rows, lanes) as row:
        sides = zip(block.places(row, column, mover.size), (block.across, block.pitch), strict=True)
        outside, inside = ([start + pitch * n for n in range(lanes)] for start, pitch in sides)
        sources, targets = (inside, outside) if mover.writes else (outside, inside)
        square = [line.load(vectors.type(mover.bits), ", align 1") for line in sources]
        # Interleaving the two halves rotates the bits of each element's place by one.
        half = lanes // 2
        halves = [[n // 2 + n % 2 * lanes + first for n in range(lanes)] for first in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(square[:half], square[half:], strict=True)
            square = [vectors.shuffle(a, picks, b.text) for a, b in pairs for picks in halves]
        for target, line in zip(targets, square, strict=True):
            target.store(line, ", align 1")


@contextmanager
def _covering(extent: Value, lanes: int) -> Iterator[Value]:
    """The starts of whole vectors that cover an extent. The last overlaps the one before."""
    with extent.function.range(0, extent, lanes) as start:
        yield start.min(extent - lanes)


ROWS_SUMMED_TOGETHER = 8  # a buffer must have room for a whole number of such groups


def sum_rows(mover: Mover, vectors: Vectors, block: Transfer) -> None:
    """Add the sum of each row to its float64 total."""
    function, type = vectors.function, vectors.type(mover.float)
    memory, zeros = Memory(vectors), Value(function, type, "zeroinitializer")
    totals = Vectors(function, ROWS_SUMMED_TOGETHER)
    with function.range(0, block.rows, totals.lanes) as first:
        running = [function.variable(zeros) for _ in range(totals.lanes)]
        with function.range(0, block.columns, vectors.lanes) as column:
            mask = memory.within(column, block.columns)
            _, start = block.places(first, column, mover.size)
            for row, total in enumerate(running):
                terms = (start + block.pitch * row).load(type, ", align 1")
                total.value = mask.select(vectors.add(total.value, terms), total.value)
        sums = [total.value for total in running]
        length = vectors.lanes
        for _ in range(vectors.lanes.bit_length() - 1):  # each adds neighbouring lanes
            if len(sums) == 1:
                pairs, length = [(sums[0], "poison")], length // 2
            else:
                pairs = [(a, b.text) for a, b in zip(sums[::2], sums[1::2], strict=True)]
            evens, odds = range(0, 2 * length, 2), range(1, 2 * length, 2)
            sums = [
                vectors.add(vectors.shuffle(a, evens, b), vectors.shuffle(a, odds, b))
                for a, b in pairs
            ]
        while len(sums) > 1:
            length *= 2
            joined = zip(sums[::2], sums[1::2], strict=True)
            sums = [vectors.shuffle(a, range(length), b.text) for a, b in joined]
        _add_to_totals(totals, block.at, first, block.rows, sums[0])


def sum_columns(mover: Mover, vectors: Vectors, block: Transfer) -> None:
    """Add the sum of each column to its float64 total, by folding the rows in half."""
    function, type = vectors.function, vectors.type(mover.float)
    memory, rows = Memory(vectors), function.variable(block.rows)
    with function.loop() as proceed_if:
        proceed_if(rows.value > 1)
        folded = (rows.value >> 1) * block.columns
        rows.value -= rows.value >> 1
        with function.range(0, folded, vectors.lanes) as index:
            low = block.buffer + index * mover.size
            a, b = (at.load(type, ", align 1") for at in (low, low + rows.value * block.pitch))
            low.store(memory.within(index, folded).select(vectors.add(a, b), a), ", align 1")
    with function.range(0, block.columns, vectors.lanes) as column:
        terms = (block.buffer + column * mover.size).load(type, ", align 1")
        _add_to_totals(vectors, block.at, column, block.columns, terms)


def _add_to_totals(vectors: Vectors, at: Value, first: Value, count: Value, terms: Value) -> None:
    """Totals are dense, and have margins like a buffer's."""
    at += first * 8
    old = at.load(vectors.type("double"), ", align 1")
    new = vectors.add(old, vectors.widen(terms))
    at.store(Memory(vectors).within(first, count).select(new, old), ", align 1")

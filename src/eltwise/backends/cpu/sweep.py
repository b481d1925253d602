"""The loops over one tile: scalar loops outside, and a vector loop innermost.

Each term is computed in the outermost loop in which it is constant. The vector loop has two
bodies made by the same code: an unrolled one for whole vectors, and a masked one for the edges.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from eltwise.backends.cpu.ir import Value, Variable
from eltwise.backends.cpu.memory import Memory
from eltwise.backends.cpu.spec import Lanes, Pattern
from eltwise.backends.cpu.vectors import Vectors
from eltwise.graph.dtypes import FLOAT64
from eltwise.graph.node import Node, topological

_BEFORE_LOOPS = -1
_CACHE_LINE = 64


class Cursor(NamedTuple):
    """An operand within a tile."""

    pattern: Pattern
    at: Value
    strides: Sequence[Value]
    mover: Value | None = None  # what fills or empties its buffer, if it is to be staged
    is_buffer: bool = False  # on the stack, where it stands in for one block after another
    ahead: Value | None = None  # how many bytes further on to prefetch

    def advanced(self, axis: int, index: Value) -> "Cursor":
        if not self.pattern.moves[axis]:
            return self
        return self._replace(at=self.at + index * self.strides[axis])


class Operands(NamedTuple):
    """Lowered nodes, each with the memory that it comes from or goes to."""

    loads: Sequence[tuple[Node, Cursor]]
    stores: Sequence[tuple[Node, Cursor]]
    sums: Sequence[tuple[Node, Cursor]] = ()  # added to totals

    @property
    def strided(self) -> int:
        """How many are loaded or stored lane by lane."""
        return sum(at.pattern.lanes is Lanes.STRIDED for _, at in (*self.loads, *self.stores))

    def map(self, change: Callable[[Cursor], Cursor]) -> "Operands":
        return Operands(*([(item, change(cursor)) for item, cursor in group] for group in self))

    def advanced(self, axis: int, index: Value) -> "Operands":
        return self.map(lambda cursor: cursor.advanced(axis, index))


class Hints(NamedTuple):
    """Conditions, known at run time, for how to treat the caches."""

    prefetching: Value
    streaming: Value


class Sweep:
    def __init__(
        self,
        vectors: Vectors,
        extents: Sequence[Value],
        numbers: Mapping[int, Value],
        most_copies: int,
        hints: Hints | None = None,
    ) -> None:
        """With `most_copies` of 0 there is only the masked body."""
        self._most_copies = most_copies
        self._vectors = vectors
        self._function = vectors.function
        self._extents = extents
        self._numbers = numbers
        self._hints = hints
        self._memory = Memory(vectors)
        self._axis = len(extents) - 1  # the one that the vector loop runs along
        self._terms: dict[int, list[Node]] = {}
        self._hoisted: dict[Node, Value] = {}

    def emit(self, operands: Operands) -> None:
        depths: dict[Node, int] = {}
        for leaf, cursor in operands.loads:
            moving = [axis for axis in range(self._axis + 1) if cursor.pattern.moves[axis]]
            depths[leaf] = max(moving, default=_BEFORE_LOOPS)
        for item in topological(value for value, _ in (*operands.stores, *operands.sums)):
            if item not in depths:
                depths[item] = max((depths[arg] for arg in item.args), default=_BEFORE_LOOPS)
            self._terms.setdefault(depths[item], []).append(item)
        self._unroll = min(self._copies_worth_having(operands), self._most_copies)
        self._descend(0, operands)

    def _copies_worth_having(self, operands: Operands) -> int:
        """Enough independent vectors to hide latency, and few enough to compile quickly."""
        work = len(self._terms.get(self._axis, ())) + 3 * self._vectors.lanes * operands.strided
        if 48 <= work <= 110 and not operands.strided:  # the processor itself overlaps short bodies
            return 8
        return 4 if work <= 800 else 2

    def _descend(self, axis: int, operands: Operands) -> None:
        for item, (value,) in self._evaluate(axis - 1, [operands], None).items():
            self._hoisted[item] = value
        if axis == self._axis:
            self._vector_loop(operands)
            return
        with self._function.range(0, self._extents[axis]) as index:
            self._descend(axis + 1, operands.advanced(axis, index))

    def _evaluate(
        self, depth: int, copies: Sequence[Operands], mask: Value | None
    ) -> dict[Node, list[Value]]:
        """The terms of one depth, for each copy of the operands."""
        values: dict[Node, list[Value]] = {}
        cursors = [dict(operands.loads) for operands in copies]
        for item in self._terms.get(depth, ()):
            if item.op == "array":
                values[item] = [self._load(by_leaf[item], mask) for by_leaf in cursors]
            elif item.op == "number":
                values[item] = [self._vectors.splat(self._numbers[item.attr])]
            else:
                args = [self._copies(arg, values, len(copies)) for arg in item.args]
                values[item] = self._vectors.compute(item, list(zip(*args, strict=True)) or [()])
        return values

    def _copies(self, item: Node, values: Mapping[Node, list[Value]], count: int) -> list[Value]:
        return values.get(item) or [self._hoisted[item]] * count

    def _load(self, cursor: Cursor, mask: Value | None) -> Value:
        return self._memory.load(cursor.pattern, cursor.at, cursor.strides[-1], mask)

    def _store(self, cursor: Cursor, mask: Value | None, value: Value) -> None:
        self._memory.store(cursor.pattern, cursor.at, cursor.strides[-1], mask, value)

    def _vector_loop(self, operands: Operands) -> None:
        function, extent = self._function, self._extents[self._axis]
        # A sum along this axis stays in a register until the loop ends.
        running = {
            position: function.variable(self._vectors.constant(0.0, value.dtype))
            for position, (value, cursor) in enumerate(operands.sums)
            if not cursor.pattern.moves[self._axis]
        }
        index = function.variable(self._aligned_start(operands) if self._unroll else 0)
        edge = function.variable(0 if self._unroll else extent)
        with function.loop() as go_on:
            with function.loop() as proceed_if:
                proceed_if(index.value < edge.value)
                mask = self._memory.within(index.value, extent)
                self._body([operands.advanced(self._axis, index.value)], mask, running)
                index.value = (index.value + self._vectors.lanes).opaque()
            go_on(index.value < extent)
            if self._unroll:
                self._whole_vectors(operands, index, running)
            edge.value = extent
        for position, total in running.items():
            self._add_lanes(operands.sums[position][1].at, total.value)

    def _whole_vectors(
        self, operands: Operands, index: Variable, running: Mapping[int, Variable]
    ) -> None:
        function, lanes = self._function, self._vectors.lanes
        with function.loop() as proceed_if:
            following = index.value + lanes * self._unroll
            proceed_if(following <= self._extents[self._axis])
            first = operands.advanced(self._axis, index.value)
            starts = [function.word(lanes * copy) for copy in range(1, self._unroll)]
            self._body([first, *(first.advanced(self._axis, n) for n in starts)], None, running)
            # Only with an address for every lane does LLVM's choice of them repay its time.
            index.value = following if operands.strided else following.opaque()

    def _aligned_start(self, operands: Operands) -> Value | int:
        """An index of 0 or just below, from which whole vectors are stored aligned.

        This only rotates the lanes of a running sum, which `_add_lanes` does not notice.
        """
        targets = [cursor for _, cursor in operands.stores if not cursor.is_buffer]
        if not targets or targets[0].pattern.lanes is not Lanes.DENSE:
            return 0
        lanes, size = self._vectors.lanes, targets[0].pattern.dtype.size
        past = (targets[0].at.cast("ptrtoint", "i64") // size) & (lanes - 1)
        return (self._extents[self._axis] >= 8 * lanes).select(past * -1, 0)

    def _body(
        self, copies: Sequence[Operands], mask: Value | None, running: Mapping[int, Variable]
    ) -> None:
        """Every load comes before every store, so an output may be one of the inputs."""
        vectors = self._vectors
        self._prefetch([cursor for _, cursor in copies[0].loads], len(copies), to_write=False)
        values = self._evaluate(self._axis, copies, mask)
        for position, (item, _) in enumerate(copies[0].stores):
            cursors = [operands.stores[position][1] for operands in copies]
            self._store_all(cursors, mask, self._copies(item, values, len(copies)))
        for position, (item, _) in enumerate(copies[0].sums):
            for copy, value in enumerate(self._copies(item, values, len(copies))):
                term = mask.select(value, vectors.constant(0.0, item.dtype)) if mask else value
                if position in running:
                    running[position].value = vectors.add(running[position].value, term)
                    continue
                # Totals have margins for whole vectors, and a masked store is slow to load back.
                cursor = copies[copy].sums[position][1]
                if cursor.pattern.dtype is FLOAT64:
                    term = vectors.widen(term)
                self._store(cursor, None, vectors.add(self._load(cursor, None), term))

    def _prefetch(self, cursors: Sequence[Cursor], copies: int, *, to_write: bool) -> None:
        if self._hints is None:
            return
        with self._function.when(self._hints.prefetching):
            for cursor in cursors:
                if cursor.ahead and (pitch := cursor.pattern.pitch) and all(cursor.pattern.moves):
                    start, reach = cursor.at + cursor.ahead, copies * self._vectors.lanes * pitch
                    for offset in range(0, reach, _CACHE_LINE if reach > 0 else -_CACHE_LINE):
                        self._memory.prefetch(start + offset, to_write=to_write)

    def _store_all(
        self, cursors: Sequence[Cursor], mask: Value | None, values: Sequence[Value]
    ) -> None:
        def store() -> None:
            self._prefetch(cursors[:1], len(cursors), to_write=True)
            for cursor, value in zip(cursors, values, strict=True):
                self._store(cursor, mask, value)

        def stream() -> None:
            for cursor, value in zip(cursors, values, strict=True):
                self._memory.stream(cursor.pattern, cursor.at, value)

        pattern, at, *_ = cursors[0]
        size = self._vectors.lanes * pattern.dtype.size
        is_plain = pattern.lanes is Lanes.DENSE and not cursors[0].is_buffer
        if self._hints is None or not is_plain or size < 16:
            store()
            return
        may_stream = self._hints.streaming & (at.cast("ptrtoint", "i64") & (size - 1)).eq(0)
        if mask:
            may_stream &= ~self._vectors.any(~mask)
        self._function.either(may_stream, stream, store)

    def _add_lanes(self, total: Value, running: Value) -> None:
        """By halves, so that the same lanes meet however they are rotated."""
        vectors = self._vectors
        vector, half = vectors.widen(running), vectors.lanes
        while half := half // 2:
            low, high = range(half), range(half, 2 * half)
            vector = vectors.add(vectors.shuffle(vector, low), vectors.shuffle(vector, high))
        total.store(vectors.add(total.load("double"), vectors.lane(vector, 0)))

"""The loops over one tile: scalar loops outside, and a vector loop innermost.

Each term is computed in the outermost loop in which it is constant. The vector loop has two
bodies made by the same code: an unrolled one for whole vectors, and a masked one for the edges.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from eltwise.backends.cpu.ir import Value, Variable
from eltwise.backends.cpu.memory import Active, Memory
from eltwise.backends.cpu.spec import Lanes, Pattern
from eltwise.backends.cpu.vectors import Vectors
from eltwise.graph.dtypes import FLOAT64
from eltwise.graph.node import Node, topological

_BEFORE_LOOPS = -1
_PREFETCH_DISTANCE = 4096


class Cursor(NamedTuple):
    """An operand within a tile."""

    pattern: Pattern
    at: Value
    strides: Sequence[Value]

    def advanced(self, axis: int, index: Value) -> "Cursor":
        if not self.pattern.moves[axis]:
            return self
        return self._replace(at=self.at + index * self.strides[axis])


class Operands(NamedTuple):
    """Lowered nodes, each with the memory that it comes from or goes to."""

    loads: Sequence[tuple[Node, Cursor]]
    stores: Sequence[tuple[Node, Cursor]]
    sums: Sequence[tuple[Node, Cursor]] = ()  # added to float64 totals

    def advanced(self, axis: int, index: Value) -> "Operands":
        return Operands(
            *([(item, cursor.advanced(axis, index)) for item, cursor in group] for group in self)
        )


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
        *,
        packs_rows: bool = False,
        hints: Hints | None = None,
    ) -> None:
        self._vectors = vectors
        self._function = vectors.function
        self._extents = extents
        self._numbers = numbers
        self._hints = hints
        self._packs_rows = packs_rows
        self._memory = Memory(vectors, extents[-1] if packs_rows else None)
        self._axis = len(extents) - 1 - packs_rows  # the one that the vector loop runs along
        lanes = self._function.word(vectors.lanes)
        self._step = lanes // extents[-1] if packs_rows else lanes
        self._terms: dict[int, list[Node]] = {}
        self._hoisted: dict[Node, Value] = {}

    def emit(self, operands: Operands, *, unroll: bool = True) -> None:
        depths: dict[Node, int] = {}
        for leaf, cursor in operands.loads:
            moving = [axis for axis in range(self._axis + 1) if cursor.pattern.moves[axis]]
            depths[leaf] = max(moving, default=_BEFORE_LOOPS)
        for item in topological(value for value, _ in (*operands.stores, *operands.sums)):
            if item not in depths:
                depths[item] = max((depths[arg] for arg in item.args), default=_BEFORE_LOOPS)
            self._terms.setdefault(depths[item], []).append(item)
        self._unroll = self._copies_worth_having(operands) if unroll else 0
        self._descend(0, operands)

    def _copies_worth_having(self, operands: Operands) -> int:
        """Enough independent vectors to hide latency, and few enough to compile quickly."""
        work = len(self._terms.get(self._axis, ()))
        for _, cursor in (*operands.loads, *operands.stores):
            if cursor.pattern.lanes in (Lanes.STRIDED, Lanes.EACH_COLUMN):
                work += 3 * self._vectors.lanes
        # A sum brings a second kernel to compile, and gains next to nothing from four.
        return 4 if work <= (64 if operands.sums else 200) else 2 if work <= 500 else 1

    def _descend(self, axis: int, operands: Operands) -> None:
        for item, (value,) in self._evaluate(axis - 1, [operands], None).items():
            self._hoisted[item] = value
        if axis == self._axis:
            self._vector_loop(operands)
            return
        with self._function.range(0, self._extents[axis]) as index:
            self._descend(axis + 1, operands.advanced(axis, index))

    def _evaluate(
        self, depth: int, copies: Sequence[Operands], active: Active | None
    ) -> dict[Node, list[Value]]:
        """The terms of one depth, for each copy of the operands."""
        values: dict[Node, list[Value]] = {}
        cursors = [dict(operands.loads) for operands in copies]
        for item in self._terms.get(depth, ()):
            if item.op == "array":
                values[item] = [self._load(by_leaf[item], active) for by_leaf in cursors]
            elif item.op == "number":
                values[item] = [self._vectors.splat(self._numbers[item.attr])]
            else:
                args = [self._copies(arg, values, len(copies)) for arg in item.args]
                values[item] = self._vectors.compute(item, list(zip(*args, strict=True)) or [()])
        return values

    def _copies(self, item: Node, values: Mapping[Node, list[Value]], count: int) -> list[Value]:
        return values.get(item) or [self._hoisted[item]] * count

    def _load(self, cursor: Cursor, active: Active | None) -> Value:
        return self._memory.load(cursor.pattern, cursor.at, cursor.strides[-1], active)

    def _store(self, cursor: Cursor, active: Active | None, value: Value) -> None:
        self._memory.store(cursor.pattern, cursor.at, cursor.strides[-1], active, value)

    def _vector_loop(self, operands: Operands) -> None:
        function, extent, step = self._function, self._extents[self._axis], self._step
        # A sum along this axis stays in registers until the loop ends.
        running = {
            position: [
                function.variable(self._vectors.constant(0.0, value.dtype))
                for _ in range(max(self._unroll, 1))
            ]
            for position, (value, cursor) in enumerate(operands.sums)
            if not cursor.pattern.moves[self._axis]
        }
        index = function.variable(0)
        edge = function.variable(self._unaligned_head(operands) if self._unroll else extent)
        with function.loop() as go_on:
            with function.loop() as proceed_if:
                remaining = edge.value - index.value
                proceed_if(remaining > 0)
                active = self._memory.active(remaining.min(step))
                self._body([operands.advanced(self._axis, index.value)], active, running)
                index.value += active.rows
            go_on(index.value < extent)
            if self._unroll:
                self._whole_vectors(operands, index, running)
            edge.value = extent
        for position, totals in running.items():
            self._add_lanes(operands.sums[position][1], [total.value for total in totals])

    def _whole_vectors(
        self, operands: Operands, index: Variable, running: Mapping[int, list[Variable]]
    ) -> None:
        step = self._step
        active = self._memory.active(step) if self._packs_rows else None
        with self._function.loop() as proceed_if:
            following = index.value + step * self._unroll
            proceed_if(following <= self._extents[self._axis])
            first = operands.advanced(self._axis, index.value)
            others = [first.advanced(self._axis, step * copy) for copy in range(1, self._unroll)]
            self._body([first, *others], active, running)
            index.value = following

    def _unaligned_head(self, operands: Operands) -> Value | int:
        """How many elements to take first, so that whole vectors are stored aligned."""
        # A sum's bits must not depend on addresses, as they would if its lanes shifted.
        sums_along = any(not cursor.pattern.moves[self._axis] for _, cursor in operands.sums)
        if self._packs_rows or sums_along or not operands.stores:
            return 0
        pattern, at, _ = operands.stores[0][1]
        if pattern.lanes is not Lanes.DENSE:
            return 0
        lanes = self._vectors.lanes
        head = ((at.cast("ptrtoint", "i64") * -1) // pattern.dtype.size) & (lanes - 1)
        is_worth_it = self._extents[self._axis] >= 32 * lanes
        if operands.sums:  # whose totals it would put out of line
            is_worth_it &= self._hints.streaming if self._hints else 0
        return is_worth_it.select(head, 0)

    def _body(
        self,
        copies: Sequence[Operands],
        active: Active | None,
        running: Mapping[int, list[Variable]],
    ) -> None:
        """Every load comes before every store, so an output may be one of the inputs."""
        vectors = self._vectors
        self._prefetch(copies)
        values = self._evaluate(self._axis, copies, active)
        for position, (item, _) in enumerate(copies[0].stores):
            cursors = [operands.stores[position][1] for operands in copies]
            self._store_all(cursors, active, self._copies(item, values, len(copies)))
        for position, (item, _) in enumerate(copies[0].sums):
            for copy, value in enumerate(self._copies(item, values, len(copies))):
                if position in running:
                    total = running[position][copy]
                    updated = vectors.add(total.value, value)
                    total.value = active.mask.select(updated, total.value) if active else updated
                else:
                    # Totals have room for whole vectors, and a masked store is slow to load back.
                    cursor = copies[copy].sums[position][1]
                    term = (
                        active.mask.select(value, vectors.constant(0.0, item.dtype))
                        if active
                        else value
                    )
                    self._store(
                        cursor, None, vectors.add(self._load(cursor, None), vectors.widen(term))
                    )

    def _prefetch(self, copies: Sequence[Operands]) -> None:
        cursors = [cursor for operands in copies for _, cursor in operands.loads]
        streams = [c for c in cursors if all(c.pattern.moves) and c.pattern.lanes is Lanes.DENSE]
        if self._hints and streams:
            with self._function.when(self._hints.prefetching):
                for cursor in streams:
                    self._memory.prefetch(cursor.at + _PREFETCH_DISTANCE)

    def _store_all(
        self, cursors: Sequence[Cursor], active: Active | None, values: Sequence[Value]
    ) -> None:
        def store(streamed: bool) -> None:
            for cursor, value in zip(cursors, values, strict=True):
                if streamed:
                    self._memory.stream(cursor.pattern, cursor.at, value)
                else:
                    self._store(cursor, active, value)

        pattern, at, _ = cursors[0]
        size = self._vectors.lanes * pattern.dtype.size
        if self._hints is None or active or pattern.lanes is not Lanes.DENSE or size < 16:
            store(False)
            return
        is_aligned = (at.cast("ptrtoint", "i64") & (size - 1)).eq(0)
        self._function.either(
            self._hints.streaming & is_aligned, partial(store, True), partial(store, False)
        )

    def _add_lanes(self, totals: Cursor, running: Sequence[Value]) -> None:
        vectors = self._vectors

        def add_to(address: Value, scalar: Value) -> None:
            address.store(vectors.add(address.load("double"), scalar))

        vector = vectors.widen(reduce(vectors.add, running))
        if self._packs_rows and totals.pattern.moves[-1]:
            with self._function.range(0, vectors.lanes) as lane:
                column = vectors.lane(self._memory.column_of_lane, lane).cast("zext", "i64")
                add_to(totals.at + column * FLOAT64.size, vectors.lane(vector, lane))
            return
        half = vectors.lanes
        while half := half // 2:
            low, high = range(half), range(half, 2 * half)
            vector = vectors.add(vectors.shuffle(vector, low), vectors.shuffle(vector, high))
        add_to(totals.at, vectors.lane(vector, 0))

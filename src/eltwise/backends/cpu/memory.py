"""Loads and stores of one vector, for each way in which its elements may lie.

Nothing need be aligned, and no byte outside an array is touched: partial vectors are masked.
"""

from functools import cached_property

from eltwise.backends.cpu.ir import Value
from eltwise.backends.cpu.spec import Lanes, Pattern
from eltwise.backends.cpu.vectors import Vectors, element_type, mangled
from eltwise.graph.dtypes import BOOL, FLOAT64

PREFETCH_DISTANCE = 4096  # bytes


class Memory:
    def __init__(self, vectors: Vectors) -> None:
        self._vectors = vectors
        self._function = vectors.function
        self._iota = vectors.integers(range(vectors.lanes))

    def in_lanes(self, count: Value) -> Value:
        """A count of under 32 bits, which any within a tile is."""
        return self._vectors.splat(count.cast("trunc", "i32"))

    def within(self, first: Value, extent: Value) -> Value:
        """The mask of the lanes from index `first` on that lie in `range(extent)`."""
        return (self._iota + self.in_lanes(first)).is_below(self.in_lanes(extent))

    def clear(self, at: Value, size: Value) -> None:
        """Zero at least `size` bytes, in whole vectors."""
        zeros = Vectors(self._function, 8).constant(0.0, FLOAT64)
        with self._function.range(0, size, 8 * FLOAT64.size) as offset:
            (at + offset).store(zeros, ", align 1")

    @cached_property
    def _all(self) -> Value:
        return self._vectors.constant(True, BOOL)

    def load(self, pattern: Pattern, at: Value, stride: Value, mask: Value | None) -> Value:
        """`stride` is that of the last axis."""
        vectors, lanes = self._vectors, self._vectors.lanes
        element = "i8" if pattern.dtype is BOOL else element_type(pattern.dtype)
        match pattern.lanes:
            case Lanes.SAME:
                raw = vectors.splat(at.load(element, ", align 1"))
            case Lanes.DENSE:
                raw = self.load_run(at, vectors.type(element), mask)
            case Lanes.REVERSED:
                start = at + (1 - lanes) * pattern.dtype.size
                run = self.load_run(start, vectors.type(element), mask and self._reversed(mask))
                raw = self._reversed(run)
            case Lanes.ALTERNATE if mask is None:  # two runs that overlap, so as to end on the last
                starts = (at, at + (lanes - 1) * pattern.dtype.size)
                low, high = (self.load_run(start, vectors.type(element), None) for start in starts)
                picks = [2 * lane + (2 * lane >= lanes) for lane in range(lanes)]
                raw = vectors.shuffle(low, picks, high.text)
            case Lanes.ALTERNATE:
                run = self.load_run(
                    at, f"<{2 * lanes} x {element}>", self._spread(mask or self._all)
                )
                raw = vectors.shuffle(run, range(0, 2 * lanes, 2))
            case Lanes.STRIDED if mask is None:  # faster than the gather instructions
                addresses = [at + stride * lane for lane in range(lanes)]
                raw = vectors.from_lanes([item.load(element, ", align 1") for item in addresses])
            case Lanes.STRIDED:
                raw = vectors.gather(at, self._offsets(stride), element, mask)
        return raw.ne(0) if pattern.dtype is BOOL else self._in_byte_order(raw, pattern)

    def store(
        self, pattern: Pattern, at: Value, stride: Value, mask: Value | None, value: Value
    ) -> None:
        vectors, lanes = self._vectors, self._vectors.lanes
        raw = self._raw(value, pattern)
        match pattern.lanes:
            case Lanes.SAME:
                at.store(vectors.lane(raw, 0), ", align 1")
            case Lanes.DENSE:
                self._store_run(at, raw, mask)
            case Lanes.REVERSED:
                start = at + (1 - lanes) * pattern.dtype.size
                self._store_run(start, self._reversed(raw), mask and self._reversed(mask))
            case Lanes.ALTERNATE:
                self._store_run(at, self._spread(raw), self._spread(mask or self._all))
            case _ if mask is None:
                for lane in range(lanes):
                    (at + stride * lane).store(vectors.lane(raw, lane), ", align 1")
            case _:
                pointers = vectors.pointers(at, self._offsets(stride))
                name = f"llvm.masked.scatter.{mangled(raw.type)}.{mangled(pointers.type)}"
                self._function.call(name, "void", raw, pointers, self._alignment, mask)

    def stream(self, pattern: Pattern, at: Value, value: Value) -> None:
        """Store a whole, dense, aligned vector without pulling its cache line in first."""
        alignment = self._vectors.lanes * pattern.dtype.size
        at.store(self._raw(value, pattern), f", align {alignment}, !nontemporal !{{i32 1}}")

    def prefetch(self, at: Value, *, to_write: bool) -> None:
        """Only a hint, so any address will do."""
        writes, keep_close, data = (Value(self._function, "i32", str(n)) for n in (+to_write, 3, 1))
        self._function.call("llvm.prefetch.p0", "void", at, writes, keep_close, data)

    @property
    def _alignment(self) -> Value:
        return Value(self._function, "i32", "1")

    def load_run(self, at: Value, type: str, mask: Value | None) -> Value:
        if mask is None:
            return at.load(type, ", align 1")
        zeros = Value(self._function, type, "zeroinitializer")
        name = f"llvm.masked.load.{mangled(type)}.p0"
        return self._function.call(name, type, at, self._alignment, mask, zeros)

    def _store_run(self, at: Value, raw: Value, mask: Value | None) -> None:
        if mask is None:
            at.store(raw, ", align 1")
        else:
            name = f"llvm.masked.store.{mangled(raw.type)}.p0"
            self._function.call(name, "void", raw, at, self._alignment, mask)

    def _offsets(self, stride: Value) -> Value:
        return self._iota.cast("zext", self._vectors.type("i64")) * self._vectors.splat(stride)

    def _reversed(self, vector: Value) -> Value:
        return self._vectors.shuffle(vector, range(self._vectors.lanes)[::-1])

    def _spread(self, vector: Value) -> Value:
        """Twice the length, with zeros in the odd lanes."""
        lanes = self._vectors.lanes
        picks = [pick for lane in range(lanes) for pick in (lane, lanes)]
        return self._vectors.shuffle(vector, picks, "zeroinitializer")

    def _raw(self, value: Value, pattern: Pattern) -> Value:
        if pattern.dtype is BOOL:
            return value.cast("zext", self._vectors.type("i8"))
        return self._in_byte_order(value, pattern)

    def _in_byte_order(self, vector: Value, pattern: Pattern) -> Value:
        if not pattern.swapped:
            return vector
        bits = vector.cast("bitcast", self._vectors.type(f"i{pattern.dtype.bits}"))
        swapped = self._function.call(f"llvm.bswap.{mangled(bits.type)}", bits.type, bits)
        return swapped.cast("bitcast", vector.type)

"""A whole kernel: `kernel(parameters, slots, first, last)` computes the tiles `first..last`.

`slots` holds a word for each of the call's operands: an array's address, or a number's bits.
A summed output is totalled in float64 on the stack, and stored when its tile is done.
"""

import itertools
from collections.abc import Sequence
from functools import partial

from eltwise.backends.cpu.blocks import Blocks
from eltwise.backends.cpu.ir import Module, Value
from eltwise.backends.cpu.memory import Memory
from eltwise.backends.cpu.spec import (
    Blocking,
    KernelSpec,
    Lanes,
    Output,
    Pattern,
    Walk,
    number_slots,
    read_parameters,
)
from eltwise.backends.cpu.sweep import Cursor, Hints, Operands, Sweep
from eltwise.backends.cpu.target import Target
from eltwise.backends.cpu.vectors import Vectors
from eltwise.backends.lower import as_stored, expand, with_machine_types
from eltwise.graph.dtypes import FLOAT64
from eltwise.graph.node import Node, View, array

_TOTALS = array(View(-1), FLOAT64)
_MARGIN = 128  # bytes on each side of the totals, for whole vectors to run over into


def totals_per_tile(sums: int) -> int:
    """How many totals a tile may hold, for all its summed outputs together."""
    return max(8192, 64 * sums)


def kernel_source(spec: KernelSpec, target: Target) -> str:
    module = Module()
    _Kernel(module, spec, target).emit()
    return str(module)


class _Kernel:
    def __init__(self, module: Module, spec: KernelSpec, target: Target) -> None:
        self._spec = spec
        self._target = target
        self._function = module.define("kernel", "void", "ptr", "ptr", "i64", "i64")
        self._vectors = Vectors(self._function, target.lanes(spec.compute))
        words, self._slots, self._first, self._last = self._function.args
        self._parameters = read_parameters(spec, (words[index] for index in itertools.count()))
        places = zip(number_slots(spec.roots), self._parameters.numbers, strict=True)
        self._numbers = {slot: self._slots.at(place).load("double") for slot, place in places}

    def emit(self) -> None:
        hints = Hints(self._parameters.prefetching.ne(0), self._parameters.streaming.ne(0))
        with self._function.range(self._first, self._last) as task:
            self._tile(self._coordinates(task), hints)
        if self._target.is_x86:  # whose streamed stores are not ordered with later ones
            with self._function.when(hints.streaming):
                self._function.call("llvm.x86.sse.sfence", "void")

    def _coordinates(self, task: Value) -> list[Value]:
        coordinates = []
        for count in reversed(self._parameters.tile_counts[1:]):
            coordinates.append(task % count)
            task //= count
        return [task, *reversed(coordinates)]

    def _tile(self, coordinates: Sequence[Value], hints: Hints) -> None:
        spec, parameters = self._spec, self._parameters
        sizes = zip(parameters.extents, parameters.tile, coordinates, strict=True)
        extents = [(extent - tile * coordinate).min(tile) for extent, tile, coordinate in sizes]
        patterns = [pattern for _, pattern in spec.inputs] + [item.pattern for item in spec.outputs]
        pairs = map(partial(self._cursors, coordinates), patterns, parameters.walks)
        readers, writers = zip(*pairs, strict=True)
        loads = [(leaf, cursor) for (leaf, _), cursor in zip(spec.inputs, readers, strict=False)]
        stores, sums, finishes = [], [], []
        values = with_machine_types([item.value for item in spec.outputs], spec.compute)
        all_totals = iter(self._zeroed_totals(extents))
        for position, (output, value) in enumerate(zip(spec.outputs, values, strict=True)):
            reader, writer = (side[len(spec.inputs) + position] for side in (readers, writers))
            old = array(View(-2 - position), output.pattern.dtype)
            if output.summed:
                totals = next(all_totals)._replace(mover=writer.mover)
                terms = as_stored(value, spec.compute, None, old) if totals.mover else value
                sums.append((terms, totals))
                finishes.append(partial(self._store_totals, output, old, totals, writer, extents))
            else:
                loads += [(old, reader)] if output.keep else []
                stores.append((as_stored(value, old.dtype, output.keep, old), writer))
        operands = Operands(loads, self._expanded(stores), self._expanded(sums))

        self._sweep(extents, operands, hints)
        for finish in finishes:
            finish()

    def _sweep(self, extents: Sequence[Value], operands: Operands, hints: Hints) -> None:
        spec, rows = self._spec, self._parameters.block_rows
        # A square's rows are too short, and too far apart, for either hint to help.
        useful = None if spec.blocking is Blocking.SQUARES else hints

        def sweep(sizes: Sequence[Value], block: Operands) -> None:
            Sweep(self._vectors, sizes, self._numbers, spec.most_copies, useful).emit(block)

        if spec.blocking:
            Blocks(self._vectors, spec.blocking, rows, extents, sweep).emit(operands)
        else:
            sweep(extents, operands)

    def _expanded(self, pairs: Sequence[tuple[Node, Cursor]]) -> list[tuple[Node, Cursor]]:
        values = expand([value for value, _ in pairs], self._target.native)
        return list(zip(values, (cursor for _, cursor in pairs), strict=True))

    def _cursors(
        self, coordinates: Sequence[Value], pattern: Pattern, walk: Walk[Value]
    ) -> list[Cursor]:
        """An operand at the start of a tile: to be read, and to be written."""
        at = self._slots.at(walk.slot).load("ptr") + walk.offset
        for coordinate, step in zip(coordinates, walk.steps, strict=True):
            at += coordinate * step
        # Strides that the pattern fixes are constants, which fold into addresses.
        strides = list(walk.strides)
        if pattern.pitch:
            strides[-1] = self._function.word(pattern.pitch)
        movers = (walk.reader, walk.writer) if pattern.staged else (None, None)
        return [Cursor(pattern, at, strides, mover, ahead=walk.ahead) for mover in movers]

    def _zeroed_totals(self, extents: Sequence[Value]) -> list[Cursor]:
        """Those of each summed output, which are dense and lie end to end."""
        function = self._function
        patterns = [item.pattern for item in self._spec.outputs if item.summed]
        if not patterns:
            return []
        has_axes = any(any(pattern.moves) for pattern in patterns)
        capacity = totals_per_tile(len(patterns)) if has_axes else len(patterns)
        area = function.allocate(f"[{capacity * FLOAT64.size + 2 * _MARGIN} x i8]")
        cursors, used = [], function.word(_MARGIN)
        for pattern in patterns:
            strides, size = [], function.word(FLOAT64.size)
            for extent, kept in zip(reversed(extents), reversed(pattern.moves), strict=True):
                strides.append(size)
                size = size * extent if kept else size
            totals = Pattern(FLOAT64, False, pattern.moves, Lanes.DENSE)
            cursors.append(Cursor(totals, area + used, strides[::-1]))
            used += size
        Memory(self._vectors).clear(area, used + _MARGIN // 2)
        return cursors

    def _store_totals(
        self, output: Output, old: Node, totals: Cursor, target: Cursor, extents: Sequence[Value]
    ) -> None:
        kept = [axis for axis, moves in enumerate(output.pattern.moves) if moves]

        def on_kept_axes(cursor: Cursor) -> Cursor:
            pattern = cursor.pattern._replace(moves=(True,) * len(kept) or (False,))
            if not kept:
                pattern = pattern._replace(lanes=Lanes.SAME)
            return Cursor(pattern, cursor.at, [cursor.strides[axis] for axis in kept or [0]])

        target = on_kept_axes(target)
        stores = self._expanded([(as_stored(_TOTALS, old.dtype, output.keep, old), target)])
        sizes = [extents[axis] for axis in kept] or [self._function.word(1)]
        operands = Operands([(_TOTALS, on_kept_axes(totals)), (old, target)], stores)
        Sweep(self._vectors, sizes, self._numbers, most_copies=0).emit(operands)

"""A planned call, compiled for a GPU: a callable that allocates, queues kernels, and returns."""

import struct
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

from eltwise.arrays.gpu import GpuPlace
from eltwise.backends.gpu.device import ALIGNMENT, Launcher
from eltwise.backends.gpu.launch import Launch, plan_launches
from eltwise.calls.call import Call
from eltwise.calls.formula import leaves_of, map_leaves
from eltwise.calls.host_terms import HostTerms
from eltwise.calls.numbering import Numbering, refuse
from eltwise.errors import ArgumentError
from eltwise.graph.dtypes import FLOAT32, UINT
from eltwise.graph.node import View, array
from eltwise.locking import COMPILE_LOCK
from eltwise.plan.layout import Layout, dense
from eltwise.plan.nest import Assignment, Loop, make_nest


def gpu_launches(call: Call, place: GpuPlace, loops: Sequence[Loop]) -> list[Launch]:
    for slot, layout in call.layouts.items():
        moving = layout.broadcast_strides(len(layout.shape))
        if layout.swapped or any(stride % layout.dtype.size for stride in moving):
            raise ArgumentError(
                f"`{call.names[slot]}` is byte-swapped, or its strides are not whole elements. "
                "Pass a copy."
            )
    nests = (make_nest(loop, call.layouts) for loop in loops)
    return [item for nest in nests for item in plan_launches(nest, place.backend, call.allocate)]


class _Step:
    """One launch. `position` gives each slot's place among the operands."""

    def __init__(self, launch: Launch, place: GpuPlace, position: Callable[[int], int]) -> None:
        self._launch = launch
        self._address = place.address
        self._arrays = [position(access.slot) for access in launch.nest.accesses]
        self._launchers = {frozenset[int](): launch.device.launcher(launch.work())}
        self._aligned = self._launchers[frozenset()]
        self._numbers = [(position(slot), dtype) for slot, dtype in launch.source().numbers]

    def packed(self, values: Sequence[Any]) -> bytes:
        return b"".join(
            struct.pack("=f" if dtype is FLOAT32 else "=d", dtype.round(float(values[position])))
            for position, dtype in self._numbers
        )

    def queue(self, stream: Any, values: Sequence[Any], numbers: bytes) -> None:
        arrays = [values[position] for position in self._arrays]
        addresses = list(map(self._address, arrays))
        is_aligned = not reduce(or_, addresses) % ALIGNMENT
        launcher = self._aligned if is_aligned else self._launcher_for(addresses)
        launcher(stream, arrays, addresses, numbers)

    def _launcher_for(self, addresses: Sequence[int]) -> Launcher:
        pairs = list(zip(self._launch.nest.accesses, addresses, strict=True))
        if any(address % access.dtype.size for access, address in pairs):
            raise ArgumentError("an array does not start on a whole element. Pass a copy of it.")
        if self._launch.device.target.is_cpu:
            return self._aligned
        slots = frozenset(access.slot for access, address in pairs if address % ALIGNMENT)
        if slots not in self._launchers:
            with COMPILE_LOCK:
                work = self._launch.for_misaligned(slots).work()
                self._launchers[slots] = self._launch.device.launcher(work)
        return self._launchers[slots]


class GpuProgram:
    """Takes a call's operands. `given` is how many there are."""

    def __init__(self, call: Call, place: GpuPlace, given: int) -> None:
        terms = HostTerms(call)
        launches = gpu_launches(call, place, terms.loops)
        self._numbering = own = Numbering(call, [launch.nest for launch in launches], given)
        self._name = call.name
        self._place = place
        self._notify = call.library.mark_written
        results = leaves_of(call.result)
        self._makers = [
            (place.maker if slot in results else place.scratch_maker)(call.layouts[slot])
            for slot in call.allocated
        ]
        self._steps = [_Step(launch, place, own.positions.__getitem__) for launch in launches]
        self._copies: dict[int, _Step] = {}
        self._compute_terms = terms.compile()
        self._term_sources = [own.positions[slot] for slot in terms.sources]
        self._term_places = [own.positions[slot] for slot in terms.slots]
        self._number_key = struct.Struct(f"{len(own.numbers)}d").pack
        self._latest: tuple[bytes | None, list[bytes]] = None, []

    def __call__(self, *operands: Any) -> Any:
        own = self._numbering
        values = [*operands, *own.constants]
        key = self._number_key(*[operands[position] for position in own.numbers])
        known, numbers = self._latest
        if key != known:
            numbers = self._packed_numbers(values)
            self._latest = key, numbers
        stream = self._place.stream(operands)
        if own.overlaps:
            self._separate(stream, values)
        for make in self._makers:
            values.append(make(operands))
        for position in own.written if self._notify else ():
            self._notify(values[position])  # type: ignore[misc]
        for step, packed in zip(self._steps, numbers):  # noqa: B905 - `strict` costs 0.1 µs
            step.queue(stream, values, packed)
        if type(own.result) is int:
            return values[own.result]
        return map_leaves(lambda item: None if item is None else values[item], own.result)

    def _packed_numbers(self, values: list[Any]) -> list[bytes]:
        for lower, upper, complaint in self._numbering.orders:
            if values[lower] > values[upper]:
                refuse(complaint)
        terms = self._compute_terms(*(values[position] for position in self._term_sources))
        for position, term in zip(self._term_places, terms, strict=True):
            values[position] = term
        return [step.packed(values) for step in self._steps]

    def _separate(self, stream: Any, values: list[Any]) -> None:
        """Put a copy in place of any input that writing an output would spoil."""
        try:
            spoilt = self._numbering.spoilt(lambda position: self._place.memory(values[position]))
        except ArgumentError as error:
            raise ArgumentError(f"{self._name}: {error}") from None
        for position in spoilt:
            layout = self._numbering.layouts[position]
            low, high = layout.span()
            raw = dense((high - low,), UINT[8])
            if position not in self._copies:
                with COMPILE_LOCK:
                    self._copies[position] = _copying(raw._replace(offset=low), raw, self._place)
            copy = self._place.scratch_maker(raw)(values)
            self._copies[position].queue(stream, (values[position], copy), b"")
            values[position] = copy[-low:]  # a step asks only where it starts


def _copying(source: Layout, target: Layout, place: GpuPlace) -> _Step:
    loop = Loop(source.shape, (Assignment(View(1), array(View(0), source.dtype)),), FLOAT32)
    nest = make_nest(loop, {0: source, 1: target})
    (launch,) = plan_launches(nest, place.backend, scratch=lambda _: -1)  # only sums need any
    return _Step(launch, place, position=lambda slot: slot)

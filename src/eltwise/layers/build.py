"""A build: the shapes that a component was prepared for, and the memory reserved for them."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from eltwise.arrays.gpu import GpuPlace
from eltwise.arrays.places import Place, place_of
from eltwise.calls.backward import place_gradients
from eltwise.calls.call import Call, Operand, Request
from eltwise.calls.executable import launches_of
from eltwise.calls.formula import leaves_of
from eltwise.calls.forward import plan_forward
from eltwise.calls.gradients import gradients_of
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.layers.kinds import examine, located_on, queue_of
from eltwise.layers.memory import SMALLEST_RESERVED, Buffer, MemoryStats
from eltwise.layers.parameters import Parameter
from eltwise.layers.wiring import as_tuple
from eltwise.locking import COMPILE_LOCK
from eltwise.op import Op
from eltwise.plan.layout import Layout, Shape

_MAX_PLANS = 512


class Built(NamedTuple):
    output_shapes: tuple[Shape, ...]
    workspace_bytes: int  # for the partial sums of a backward pass, and only while it runs


class Build:
    """`inputs` are the largest that may come. Buffers are reserved when a plan first wants them."""

    def __init__(
        self,
        op: Op,
        inputs: Mapping[str, Layout],
        parameters: Mapping[str, Parameter],
        place: Place,
        for_training: bool,
        is_automatic: bool,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.parameters = parameters
        self.place = place
        self.for_training = for_training
        self.is_automatic = is_automatic  # made by a plain call, and not by `build`
        self.plans: dict[Hashable, Callable[..., Any]] = {}
        self._buffers: dict[int | str, Buffer] = {}  # by a result's index, or a gradient's name
        self.accumulating = threading.Lock()  # or two threads would add to the same old gradient
        self._queues: set[Any] = set()  # the caller's own, on OpenCL
        self.is_uniform = True  # whether all inputs and results have had one shape and type
        self.outputs = self.results_of(list(inputs.values()))
        self._check_parameters(place)

    def __str__(self) -> str:
        sides = (self.inputs.values(), self.outputs)
        return " -> ".join(", ".join(f"{x.dtype} {x.shape}" for x in side) for side in sides)

    def request(self, inputs: Sequence[Layout] | None = None) -> Request:
        layouts = [*(inputs or self.inputs.values()), *(p.layout for p in self.parameters.values())]
        return Request(tuple(map(Operand, layouts)), {}, {}, self.place)

    def results_of(self, inputs: Sequence[Layout]) -> list[Layout]:
        formula = self.op.formula
        formula.refresh()
        with formula.naming_errors(), COMPILE_LOCK:
            call = plan_forward(formula, self.request(inputs))
        results = [call.layouts[slot] for slot in leaves_of(call.result)]
        if self.is_uniform and len({(item.shape, item.dtype) for item in (*inputs, *results)}) > 1:
            self.is_uniform = False
            self.plans.clear()  # some may do without the inputs
        return results

    def summary(self) -> Built:
        return Built(tuple(layout.shape for layout in self.outputs), self._workspace_bytes())

    def _workspace_bytes(self) -> int:
        if not self.for_training:
            return 0
        with COMPILE_LOCK:
            return _scratch_bytes(place_gradients(gradients_of(self.op.formula, self.request())))

    def misfit(self, inputs: Sequence[Layout]) -> str | None:
        """Why these inputs need another build, if they do."""
        for (name, built), given in zip(self.inputs.items(), inputs, strict=True):
            if given.dtype is not built.dtype:
                return f"`{name}` has type {given.dtype}, but the build is for {built.dtype}"
            if given.size > built.size:
                return f"`{name}` has shape {given.shape}, larger than the built {built.shape}"
        return None

    def admit(self, inputs: Sequence[Any]) -> list[Layout]:
        """The layouts of inputs that fit the build. The buffers follow them to their library."""
        place, layouts = examine(self.op.__name__, list(self.inputs), inputs, self.place.device)
        if complaint := self.misfit(layouts):
            raise ArgumentError(f"{self.op.__name__}: {complaint}. Call reshape first.")
        place = place or self.place
        self._check_parameters(place)
        if place != self.place:
            self.place = place
            self.plans.clear()
            self._buffers.clear()
            self.outputs = self.results_of(list(self.inputs.values()))
        self._queues.update(queue for queue in map(queue_of, inputs) if queue is not None)
        return layouts

    def check_devices(self, **options: Any) -> None:
        for name, value in options.items():
            for item in as_tuple(value):
                if item is not None and not isinstance(item, Real):
                    located_on(self.op.__name__, name, item, self.place.device)

    def synchronize(self) -> None:
        self.place.synchronize()
        for queue in self._queues:
            queue.finish()

    def _check_parameters(self, place: Place) -> None:
        """On the CPU, NumPy and PyTorch can read each other's."""
        for name, parameter in self.parameters.items():
            if place.device != "cpu" and place_of(parameter.array) != place:
                raise ArgumentTypeError(
                    f"{self.op.__name__}: the inputs and the parameter `{name}` belong to "
                    "different libraries or OpenCL contexts. Use device=ew.Context(array)."
                )

    def buffer(self, key: int | str, layout: Layout, *, exactly: bool) -> Buffer | None:
        """The room for a result or for a gradient, if this one should go there."""
        room = (self.outputs[key] if isinstance(key, int) else self.inputs.get(key, layout)).nbytes
        if not (room if exactly else 0) <= layout.nbytes <= room:
            return None
        if layout.nbytes < SMALLEST_RESERVED:
            return None
        if key not in self._buffers:
            self._buffers[key] = Buffer(self.place, room)
        return self._buffers[key]

    def remember(self, key: Hashable, plan: Callable[..., Any]) -> None:
        if len(self.plans) >= _MAX_PLANS:
            self.plans.clear()
        self.plans[key] = plan

    def memory_stats(self) -> MemoryStats:
        state = sum(item.nbytes for key, item in self._buffers.items() if isinstance(key, int))
        total = sum(item.nbytes for item in self._buffers.values())
        return MemoryStats.on(self.place, state=state, gradient=total - state)


def _scratch_bytes(call: Call) -> int:
    loops, results = call.loops(), len(call.allocated)
    if isinstance(call.library, GpuPlace):
        from eltwise.calls.gpu_program import gpu_launches

        gpu_launches(call, call.library, loops)
    else:
        launches_of(call, loops)
    return sum(call.layouts[slot].nbytes for slot in call.allocated[results:])

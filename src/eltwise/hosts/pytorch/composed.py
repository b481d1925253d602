"""Calls made of differentiable steps: views and sums by PyTorch, the rest by a flat graph."""

from collections.abc import Sequence
from typing import Any

import torch

from eltwise.arrays.tensor import TORCH_TYPES, has_kernels
from eltwise.calls.backward import place_gradients
from eltwise.calls.call import Request
from eltwise.calls.dispatch import Dispatcher
from eltwise.errors import ArgumentError
from eltwise.graph.dtypes import FLOAT64
from eltwise.graph.node import Node, Part, View, array, leaves, substitute
from eltwise.graph.symbol import Symbol, as_number
from eltwise.hosts.composition import Composition, Step, Target
from eltwise.hosts.flat import FlatGraph
from eltwise.hosts.pytorch.transformable import evaluate
from eltwise.locking import COMPILE_LOCK
from eltwise.plan.layout import Shape


class Composed(Composition):
    """For one call only, since its sizes and numbers may be a compiler's symbols."""

    def __init__(self, dispatcher: Dispatcher, request: Request, operands: Sequence[Any]) -> None:
        self._operands = operands
        self._keep = request.options.get("accumulate")
        with COMPILE_LOCK:
            super().__init__(dispatcher.formula, dispatcher.direction, request)
            if self.gradients:
                place_gradients(self.gradients)
        self._device = self._common_device()

    def result(self) -> Any:
        return self._delivered(self.run(self._operands), self.call.result, self._keep)

    def _delivered(self, value: Any, slot: Any, keep: Any) -> Any:
        if type(slot) is tuple:
            keeps = keep if type(keep) is tuple else (keep,) * len(slot)
            return tuple(map(self._delivered, value, slot, keeps))
        if slot is None:
            return None
        position = self.call.operands[slot].position
        out: Any = None if position is None else self._operands[position]
        if self.is_backward:
            factor = 0 if keep is None or out is None else self.given(keep.slot, self._operands)
            value = value + factor * out if factor != 0 else value
            value = value.to(TORCH_TYPES[self.call.layouts[slot].dtype])
            value = value.contiguous() if 0 in value.stride() else value
        return value if out is None else out.copy_(value)

    def _common_device(self) -> torch.device:
        """As in PyTorch, a 0-d tensor on the CPU goes with any device."""
        given = {slot: self.given(slot, self._operands) for slot in self.call.layouts}
        tensors = {slot: value for slot, value in given.items() if torch.is_tensor(value)}
        places = {x.device: slot for slot, x in tensors.items() if x.ndim or not x.is_cpu}
        if len(places) > 1:
            listed = (f"`{self.call.names[slot]}` is on {place}" for place, slot in places.items())
            raise ArgumentError(f"{' and '.join(listed)}. Move them to one device.")
        return next(iter(places), torch.device("cpu"))

    def steps(
        self, values: Sequence[Node], shapes: Sequence[Shape], targets: Sequence[Target]
    ) -> list[Step]:
        """One for all shapes, which need then not be compared. Gradients stay wide to the end."""
        self._shapes = shapes
        types = [self.call.compute if self.is_backward else item.dtype for item in targets]
        # A compiler would specialise on a symbolic float, but not on the contents of a tensor.
        boxes = {
            leaf: as_number(Symbol(array(View(leaf.attr), FLOAT64))).node
            for leaf in leaves(values, "number")
            if isinstance(self.given(leaf.attr, self._operands), torch.SymFloat)
        }
        boxed = substitute(values, boxes) if boxes else tuple(values)
        graph, inputs = FlatGraph.of(boxed, tuple(types))
        return [Step(graph, inputs, (), targets, range(len(targets)))] if values else []

    def evaluate(self, step: Step, inputs: Sequence[Any], operands: Sequence[Any]) -> Sequence[Any]:
        values = evaluate(step.graph, *inputs)
        if not self.is_backward:
            return values
        terms = zip(values, self._shapes, step.targets, strict=True)
        return [value.expand(shape).sum_to_size(target.shape) for value, shape, target in terms]

    def as_number(self, given: Any) -> Any:
        return given

    def as_array(self, given: Any) -> Any:
        if isinstance(given, torch.SymFloat):
            # A replay takes it from the CPU, since its device may have no float64.
            device = self._device if has_kernels(self._device) else "cpu"
            return _scalar_on(device, given, torch.float64)
        is_here = given.device == self._device
        return given if is_here else _scalar_on(self._device, given, given.dtype)

    def piece(self, array: Any, part: Part) -> Any:
        if part.interleaved:  # with no sizes in it, which `torch.jit.trace` would keep
            return torch.ops.aten.slice(array, part.axis, part.piece, None, part.parts)
        return array.chunk(part.parts, part.axis)[part.piece]

    def join(self, pieces: Sequence[Any], part: Part) -> Any:
        if part.interleaved:
            return torch.stack(list(pieces), part.axis).flatten(part.axis - 1, part.axis)
        return torch.cat(list(pieces), part.axis)

    def zeros(self, target: Target, like: Any = None) -> Any:
        dtype = TORCH_TYPES[self.call.compute]
        if torch.is_tensor(like) and like.device == self._device:
            return torch.zeros_like(like, dtype=dtype)
        return torch.zeros(target.shape, dtype=dtype, device=self._device)


def _scalar_on(device: torch.device | str, scalar: Any, dtype: torch.dtype) -> torch.Tensor:
    """As a kernel's argument. A CUDA graph would replay a copy from memory that is long gone."""
    return torch.ones((), dtype=dtype, device=device).mul(scalar)

"""Calls made of differentiable steps: views and sums by PyTorch, the rest by a flat graph."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch

from eltwise.arrays.tensor import TORCH_TYPES, has_kernels
from eltwise.calls.backward import place_gradients
from eltwise.calls.call import Call, Operand, Request
from eltwise.calls.formula import Formula, leaves_of, map_leaves
from eltwise.calls.forward import plan_forward
from eltwise.calls.gradients import Gradients, Term
from eltwise.calls.numbering import refuse
from eltwise.errors import ArgumentError
from eltwise.graph.dtypes import FLOAT64, DType
from eltwise.graph.node import NewAxes, Node, Part, Path, View, array, leaves, substitute
from eltwise.graph.symbol import Symbol, as_number
from eltwise.hosts.pytorch.flat import flatten
from eltwise.hosts.pytorch.transformable import evaluate
from eltwise.locking import COMPILE_LOCK
from eltwise.plan.layout import Layout


def forward(formula: Formula, request: Request, operands: Sequence[Any]) -> Any:
    with COMPILE_LOCK:
        call = plan_forward(formula, request)
    types = [call.layouts[slot].dtype for slot in leaves_of(call.result)]
    results = iter(_evaluate(call, operands, call.outputs, types))
    return map_leaves(lambda slot: _deliver(call, slot, operands, next(results)), call.result)


def backward(formula: Formula, request: Request, operands: Sequence[Any]) -> Any:
    with COMPILE_LOCK:
        gradients = Gradients(formula, request)
        terms, call = gradients.terms(), place_gradients(gradients)
    wide = call.compute  # so that sums are rounded once, at the end
    flat = [term.value for group in terms.values() for term in group]
    values = iter(_evaluate(call, operands, flat, [wide] * len(flat)))
    device = _device(call, operands)
    totals = {}
    for slot, group in terms.items():
        layout = call.layouts.get(slot) or Layout((), (), FLOAT64)
        parts = [_in_place_of(layout, term, next(values)) for term in group]
        totals[slot] = (
            reduce(torch.add, parts) if parts else torch.zeros(layout.shape, device=device)
        )

    def deliver(wanted: Any, slot: Any, keep: Any) -> Any:
        total, out = totals[wanted.slot], call.operands[slot]
        if keep is not None and out.position is not None and _given(keep, operands) != 0:
            total = total + _given(keep, operands) * _given(out, operands)
        total = total.to(TORCH_TYPES[call.layouts[slot].dtype])
        return _deliver(call, slot, operands, total.contiguous() if 0 in total.stride() else total)

    return _each(deliver, tuple(gradients.wanted), call.result, request.options["accumulate"])


def _each(deliver: Callable[..., Any], wanted: Any, slot: Any, keep: Any) -> Any:
    if type(wanted) is not tuple:
        return wanted and deliver(wanted, slot, keep)
    keeps = keep if type(keep) is tuple else (keep,) * len(wanted)
    return tuple(map(partial(_each, deliver), wanted, slot, keeps))


def _given(operand: Operand, operands: Sequence[Any]) -> Any:
    return operand.value if operand.position is None else operands[operand.position]


def _deliver(call: Call, slot: int, operands: Sequence[Any], value: torch.Tensor) -> Any:
    position = call.operands[slot].position
    return value if position is None else operands[position].copy_(value)


def _device(call: Call, operands: Sequence[Any]) -> torch.device:
    """As in PyTorch, a 0-d tensor on the CPU goes with any device."""
    given = [(item, _given(item, operands)) for item in call.operands if item.position is not None]
    tensors = [(item, value) for item, value in given if item.layout]
    places = {tensor.device: item for item, tensor in tensors if tensor.ndim or not tensor.is_cpu}
    if len(places) > 1:
        listed = " and ".join(
            f"`{call.names[item.slot]}` is on {place}" for place, item in places.items()
        )
        raise ArgumentError(f"{listed}. Move them to one device.")
    return next(iter(places), torch.device("cpu"))


def _evaluate(
    call: Call, operands: Sequence[Any], values: Sequence[Node], types: Sequence[DType]
) -> Sequence[torch.Tensor]:
    device = _device(call, operands)

    def value_of(leaf: Node) -> Any:
        if leaf.op != "array":
            return (
                leaf.attr if leaf.op == "constant" else _given(call.operands[leaf.attr], operands)
            )
        slot, path = leaf.attr
        given = _given(call.operands[slot], operands)
        if isinstance(given, torch.SymFloat):
            # A replay takes it from the CPU, since its device may have no float64.
            return _scalar_on(device if has_kernels(device) else "cpu", given, torch.float64)
        is_here = given.device == device
        return _view(given if is_here else _scalar_on(device, given, given.dtype), path)

    for lower, upper, complaint in call.orders:
        if value_of(lower) > value_of(upper):
            refuse(complaint)
    if not values:
        return []
    # A compiler would specialise on a symbolic float, but not on the contents of a tensor.
    boxes = {
        leaf: as_number(Symbol(array(View(leaf.attr), FLOAT64))).node
        for leaf in leaves(values, "number")
        if isinstance(value_of(leaf), torch.SymFloat)
    }
    graph, inputs = flatten(substitute(values, boxes) if boxes else tuple(values), tuple(types))
    return evaluate(graph, *map(value_of, inputs))


def _scalar_on(device: torch.device | str, scalar: Any, dtype: torch.dtype) -> torch.Tensor:
    """As a kernel's argument. A CUDA graph would replay a copy from memory that is long gone."""
    return torch.ones((), dtype=dtype, device=device).mul(scalar)


def _bounds(extent: int, part: Part) -> tuple[int, int, int]:
    piece, parts, interleaved, _ = part
    size = extent // parts
    return (piece, extent, parts) if interleaved else (piece * size, (piece + 1) * size, 1)


def _view(tensor: torch.Tensor, path: Path) -> torch.Tensor:
    for step in path:
        if isinstance(step, NewAxes):
            tensor = tensor.reshape(*tensor.shape, *[1] * step.added)
        elif step.interleaved:  # with no sizes in it, which `torch.jit.trace` would keep
            tensor = torch.ops.aten.slice(tensor, step.axis, step.piece, None, step.parts)
        else:
            tensor = tensor.chunk(step.parts, step.axis)[step.piece]
    return tensor


def _in_place_of(layout: Layout, term: Term, value: torch.Tensor) -> torch.Tensor:
    """A term summed to the shape of its view, and padded with zeros to that of the whole array."""
    total = value.expand(term.shape).sum_to_size(layout.piece(term.path).shape)
    for depth, step in reversed(list(enumerate(term.path))):
        shape = layout.piece(term.path[:depth]).shape
        if isinstance(step, NewAxes):
            total = total.reshape(shape)
        else:
            bounds = _bounds(shape[step.axis], step)
            total = total.new_zeros(shape).slice_scatter(total, step.axis, *bounds)
    return total

"""Autograd's fast path: one kernel forward and one backward, for plain tensors."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import torch

from eltwise.arrays import entry
from eltwise.calls.backward import plan_backward
from eltwise.calls.call import Operand, Request, operands_in
from eltwise.calls.dispatch import Direction, Dispatcher, Route, compile_for_device
from eltwise.calls.executable import Executable
from eltwise.calls.formula import Formula, frozen_formula
from eltwise.calls.forward import plan_forward
from eltwise.calls.gradients import OPTIONS, Gradients, gradients_of
from eltwise.graph.dtypes import DType
from eltwise.graph.node import Node, topological
from eltwise.graph.symbol import Symbol
from eltwise.ops.rectifiers import relu
from eltwise.plan.layout import Layout
from eltwise.plan.shapes import arrays_read


class Recorded:
    """What calls with one key do under autograd. `entry` takes such a call's operands."""

    def __init__(
        self, formula: Formula, request: Request, operands: Sequence[Any], route: Route
    ) -> None:
        call = plan_forward(formula, request)
        arguments = operands_in(call.arguments)
        program = compile_for_device(call, len(operands))
        self.compute = entry.execute(program) if isinstance(program, Executable) else program

        # Backward keeps to the graph as it is now, whatever the formula reads by then.
        frozen = frozen_formula(formula.name, call.traced, [call.leaf(item) for item in arguments])
        self._arguments = arguments  # by slot
        self._sources = [
            [leaf.attr.slot for leaf in arrays_read(output)] for output in call.outputs
        ]
        self._wanted = [
            item
            for item in arguments
            if item.layout and operands[item.position].requires_grad  # type: ignore[index]
        ]
        self._saved, self.saves_outputs = choose_saved(
            gradients_of(formula, request, tuple(self._wanted))
        )
        self.saved_positions: list[Any] = [item.position for item in self._saved]
        self._number_positions = [
            item.position for item in arguments if item.layout is None and item.position is not None
        ]
        self.pick_saved = _picker(self.saved_positions)
        self.pick_numbers = _picker(self._number_positions)
        self.differentiate = Dispatcher(
            frozen, Direction(plan_backward, adapt=self._as_backward), route
        )
        # Where each entry of backward's result comes from: a gradient, or the None after them.
        places = {item.position: index for index, item in enumerate(self._wanted)}
        self.arrange = itemgetter(-1, *(places.get(at, -1) for at in range(len(operands))))
        self.entry: Callable[..., Any] = partial(_apply, self)

    def _as_backward(self, request: Request) -> Request:
        """`differentiate` gets just (grads, saved tensors, numbers). This is the whole call."""
        grads, saved, numbers = request.args
        given = dict(
            zip(
                (*self.saved_positions, *self._number_positions),
                (*saved[: len(self._saved)], *numbers),
                strict=True,
            )
        )
        args = [
            given.get(item.position)
            or Operand(item.layout, value=item.value, is_absent=bool(item.layout))
            for item in self._arguments
        ]
        # As in eager PyTorch, an input that feeds only unused results gets no gradient at all.
        used = {
            slot for grad, slots in zip(grads, self._sources, strict=True) if grad for slot in slots
        }
        options = dict.fromkeys(OPTIONS) | {
            "grad": grads,
            "wrt": tuple(args[item.slot] if item.slot in used else None for item in self._wanted),
            "output": saved if self.saves_outputs else None,
            "lossless": True,
        }
        return Request(tuple(args), {}, options, request.library)


def _picker(positions: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """Takes those items as a tuple, without the cost of running any Python."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def choose_saved(gradients: Gradients) -> tuple[list[Operand], bool]:
    """The inputs that backward reads; or none, and True, if the outputs serve better.

    They do if that loses nothing and they are no larger: the next layer often keeps them anyway.
    """
    call = gradients.call
    inputs = [call.operands[slot] for slot in gradients.inputs_read(gradients.terms())]
    outputs = [grad.layout for grad in gradients.options["grad"]]
    if not inputs or _bytes(outputs) > _bytes(call.layouts[item.slot] for item in inputs):
        return inputs, False
    pairs = zip(call.outputs, outputs, strict=True)
    is_exact = all(
        item.dtype is call.compute or _keeps_its_zeros(value, item.dtype, call.compute)
        for value, item in pairs
    )
    return (
        ([], True) if is_exact and gradients.follow_from_output(lossless=True) else (inputs, False)
    )


def _bytes(layouts: Iterable[Layout]) -> int:
    return sum(layout.nbytes for layout in layouts)


def _keeps_its_zeros(output: Node, stored: DType, compute: DType) -> bool:
    """Whether it is a ReLU, whose slope only asks for zeros, and rounding makes no new ones."""
    if (
        output.op != "with_slopes"
        or relu.formula.function(Symbol(output.args[1])).node is not output
    ):
        return False
    terms = topological([output.args[1]])
    is_sum = all(item.op in ("array", "add", "sub") and item.dtype is stored for item in terms)
    return is_sum or stored.max_exponent == compute.max_exponent


class RecordedFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Recorded, *operands: Any) -> Any:
        result = plan.compute(*operands)
        ctx.plan = plan
        ctx.numbers = plan.pick_numbers(operands)
        if type(result) is tuple:
            ctx.set_materialize_grads(False)
        if plan.saves_outputs:
            ctx.save_for_backward(*(result if type(result) is tuple else (result,)))
        else:
            ctx.save_for_backward(*plan.pick_saved(operands))
        return result

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        plan = ctx.plan
        found = plan.differentiate.call((grads, ctx.saved_tensors, ctx.numbers), {})
        return plan.arrange((*found, None))


# `Function.apply` only adds care for `torch.func`, under which this path is never taken.
_apply = super(torch.autograd.Function, RecordedFunction).apply
# The engine calls this, which would first work out which method holds the backward pass.
RecordedFunction._backward_cls.apply = RecordedFunction.backward  # type: ignore[attr-defined]

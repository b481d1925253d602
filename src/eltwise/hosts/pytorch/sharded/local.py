"""A call on DTensors, planned once: which operands move, and the same call on the pieces."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from eltwise.arrays.tensor import TORCH, TORCH_TYPES
from eltwise.calls.backward import place_gradients
from eltwise.calls.call import Call, Request
from eltwise.calls.dispatch import FORWARD, Args, Dispatcher, Kwargs
from eltwise.calls.formula import leaves_of
from eltwise.calls.forward import plan_forward
from eltwise.calls.gradients import Gradients
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.node import View
from eltwise.hosts.pytorch.sharded.placing import Placing
from eltwise.hosts.pytorch.sharded.seam import Seam, has_strides, local_of, redistributed


class _Result(NamedTuple):
    array: int  # what it is placed like, in `Placing`'s terms
    keep: int | None = None  # the position of its `accumulate`


class LocalCall:
    """What calls with one key do. Call it with such a call's operands."""

    def __init__(
        self, dispatcher: Dispatcher, arguments: tuple[Args, Kwargs], request: Request, given: Any
    ) -> None:
        self._dispatcher = dispatcher
        self._arguments = _rebuilder(dispatcher, *arguments)
        self._is_forward = dispatcher.direction is FORWARD
        call, results = (_forward if self._is_forward else _backward)(dispatcher, request)
        arrays = {
            slot: item.position
            for slot, item in enumerate(call.operands)
            if item.layout and item.position is not None
        }
        specs = {n: given[at]._spec for n, at in arrays.items() if isinstance(given[at], DTensor)}
        model = _model(call, specs)
        placing = Placing(call, model.mesh.shape)
        for output, operand in _followers(call, request, "grad", "output"):
            if operand.layout:
                placing.align(View(operand.slot), output)
        placing.choose(
            (results[n].array if n in results else n, call.layouts[n].nbytes, spec.placements)
            for n, spec in specs.items()
        )

        def seam(slot: int, array: int) -> Seam:
            return Seam(call.layouts[slot], placing.of(array), model, placing.repeated(array))

        self.inputs = {at: seam(n, n) for n, at in arrays.items() if n not in results}
        self.results = {slot: seam(slot, result.array) for slot, result in results.items()}
        self.names = {at: call.names[slot] for slot, at in arrays.items()}
        self.moved = [
            at
            for slot, at in arrays.items()
            if at in self.inputs
            and (slot not in specs or specs[slot].placements != self.inputs[at].placements)
        ]
        self._plain = [at for n, at in arrays.items() if n not in specs and call.layouts[n].shape]
        # Where ranks share the work out but repeat an output, each takes a share of its gradient.
        self._shares = [
            (operand.position, copies)
            for output, operand in _followers(call, request, "grad")
            if (copies := math.prod(map(model.mesh.size, placing.repeated(~output)))) > 1
        ]
        self._outs = {
            slot: self._out(call, slot, specs.get(slot), results[slot].keep)
            for slot in results.keys() & arrays.keys()
        }
        self._deliver = self._delivery(call.result)

    def _out(self, call: Call, slot: int, spec: DTensorSpec | None, keep: int | None) -> "_Out":
        if spec is None:
            raise ArgumentTypeError(
                "`out` is a plain tensor, and the result is a DTensor. Pass a DTensor."
            )
        seam = self.results[slot]
        natural = seam.placements if self._is_forward else seam.terms
        pairs = zip(spec.placements, natural, strict=True)
        if any(theirs.is_partial() and theirs != ours for theirs, ours in pairs):
            raise ArgumentError(
                f"`out` is placed {spec.placements}, which cannot hold a result placed {natural}. "
                "Pass one that is sharded or replicated."
            )
        position = call.operands[slot].position
        assert position is not None
        join = seam.whole if self._is_forward else seam.total
        return _Out(position, seam, None if spec.placements == natural else join, keep)

    def _delivery(self, slot: Any) -> Callable[[Any, Sequence[Any]], Any]:
        """What makes the call's result of the local one and the operands."""
        if slot is None:
            return lambda local, operands: None
        if type(slot) is tuple:
            parts = [self._delivery(item) for item in slot]
            return lambda local, operands: tuple(
                [part(item, operands) for part, item in zip(parts, local, strict=True)]
            )
        if slot in self._outs:
            return self._outs[slot].deliver
        return self.results[slot].whole if self._is_forward else self.results[slot].total

    def __call__(self, *operands: Any) -> Any:
        return self.compute(*(self.placed(operands) if self.moved else operands))

    def placed(self, operands: Sequence[Any]) -> list[Any]:
        """The operands, each placed as the call needs it. All communication for inputs is here."""
        if self._plain and not DTensor._op_dispatcher._allow_implicit_replication:
            raise ArgumentTypeError(
                f"{self._dispatcher.formula.name}: `{self.names[self._plain[0]]}` is a plain "
                "tensor, and another argument is a DTensor. Convert it with distribute_tensor, or "
                "its module with distribute_module."
            )
        placed = list(operands)
        for position in self.moved:
            placed[position] = self.inputs[position].placed(operands[position])
        return placed

    def compute(self, *placed: Any) -> Any:
        pieces = list(placed)
        for position, seam in self.inputs.items():
            pieces[position] = seam.piece(placed[position])
        for position, copies in self._shares:
            pieces[position] = pieces[position] / copies
        for out in self._outs.values():
            pieces[out.position] = out.piece(placed)
        return self._deliver(self._dispatcher.native(*self._arguments(pieces)), placed)


class _Out(NamedTuple):
    """A caller's array for a result. One that is placed otherwise gets it by way of a `join`."""

    position: int
    seam: Seam
    join: Callable[[torch.Tensor], DTensor] | None
    keep: int | None

    def piece(self, operands: Sequence[Any]) -> torch.Tensor:
        own = local_of(operands[self.position])
        if self.join is None:
            return own
        return own.new_zeros(self.seam.local_shape, dtype=TORCH_TYPES[self.seam.layout.dtype])

    def deliver(self, piece: torch.Tensor, operands: Sequence[Any]) -> DTensor:
        out: DTensor = operands[self.position]
        if self.join is not None:
            own, new = local_of(out), local_of(redistributed(self.join(piece), out.placements))
            keep = 0 if self.keep is None else operands[self.keep]
            own.copy_(new if keep == 0 else new.add(own, alpha=keep))
        torch.autograd.graph.increment_version(out)
        return out


def _forward(dispatcher: Dispatcher, request: Request) -> tuple[Call, dict[int, _Result]]:
    call = plan_forward(dispatcher.formula, request)
    return call, {slot: _Result(~output) for output, slot in enumerate(leaves_of(call.result))}


def _backward(dispatcher: Dispatcher, request: Request) -> tuple[Call, dict[int, _Result]]:
    gradients = Gradients(dispatcher.formula, request)
    call = place_gradients(gradients)

    def results(wanted: Any, slot: Any, keep: Any) -> Iterator[tuple[int, _Result]]:
        if type(wanted) is tuple:
            keeps = keep if type(keep) is tuple else (keep,) * len(wanted)
            for entry in zip(wanted, slot, keeps, strict=True):
                yield from results(*entry)
        elif wanted is not None:
            yield slot, _Result(wanted.slot, getattr(keep, "position", None))

    return call, dict(results(tuple(gradients.wanted), call.result, request.options["accumulate"]))


def _followers(call: Call, request: Request, *options: str) -> Iterator[tuple[int, Any]]:
    """The operands of these options, each with the output that it is given for."""
    for name in options:
        entries = call.per_output(name, request.options.get(name))
        yield from ((output, item) for output, item in enumerate(entries) if item is not None)


def _model(call: Call, specs: dict[int, DTensorSpec]) -> DTensorSpec:
    first, model = max(specs.items(), key=lambda item: has_strides(item[1].placements))
    for slot, spec in specs.items():
        if spec.mesh != model.mesh:
            raise ArgumentError(
                f"`{call.names[first]}` is on {model.mesh} and `{call.names[slot]}` is on "
                f"{spec.mesh}. Put them on one mesh."
            )
    return model


def _rebuilder(
    dispatcher: Dispatcher, args: Args, kwargs: Kwargs
) -> Callable[[list[Any]], tuple[Args, Kwargs]]:
    """What puts other operands in the places of these arguments' own."""
    positions = count()

    def mark(name: str, value: Any) -> Any:
        is_operand = TORCH.is_array(value) or TORCH.is_number(value)
        return itemgetter(next(positions)) if is_operand else partial(_constant, value)

    def builder(marked: Any) -> Callable[[list[Any]], Any]:
        if type(marked) is tuple:
            parts = list(map(builder, marked))
            return lambda operands: tuple([part(operands) for part in parts])
        is_static = not isinstance(marked, itemgetter | partial)  # and so was passed over
        return partial(_constant, marked) if is_static else marked

    marked, keywords = dispatcher.each_leaf(mark, args, kwargs)
    if not keywords and all(type(item) is itemgetter for item in marked):
        return lambda operands: (tuple(operands), {})
    by_position = builder(marked)
    by_name = [(name, builder(item)) for name, item in keywords.items()]
    return lambda operands: (by_position(operands), {key: get(operands) for key, get in by_name})


def _constant(value: Any, operands: list[Any]) -> Any:
    return value

"""Some nodes of a graph as one op, and what that op would do with given tensors."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from eltwise.arrays.tensor import TORCH
from eltwise.calls.call import Operand, Request
from eltwise.calls.formula import leaves_of, map_leaves
from eltwise.calls.forward import plan_forward
from eltwise.calls.gradients import gradients_of
from eltwise.graph.derive import values_only
from eltwise.graph.dtypes import FLOAT32
from eltwise.graph.node import topological
from eltwise.graph.symbol import Symbol
from eltwise.graph.watch import Wrapper
from eltwise.hosts.pytorch.backend.calls import called_op, function_of
from eltwise.hosts.pytorch.backend.examples import Spec
from eltwise.hosts.pytorch.backend.pieces import cut_of
from eltwise.hosts.pytorch.recorded import choose_saved
from eltwise.locking import COMPILE_LOCK
from eltwise.op import Op
from eltwise.plan.layout import Layout


@dataclass(frozen=True)
class _Earlier:
    """An input of the recipe, or the result of a step: they are numbered together."""

    index: int


class _Step(NamedTuple):
    function: Callable[..., Any]
    arguments: Any  # (args, kwargs)
    is_widened: bool = False


def operands_of(node: Node) -> list[Node]:
    """The inputs that a formula needs for this node. A cut's bounds are not among them."""
    return node.all_input_nodes[:1] if cut_of(node) else node.all_input_nodes


class Recipe(Wrapper):
    """A formula that makes the nodes' own calls on traced values. It does not hold the graph.

    The `widened` give float32 even for 16-bit arguments, as `exp` and `pow` do in CUDA's autocast.
    """

    def __init__(
        self,
        members: Sequence[Node],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        widened: Collection[Node],
    ) -> None:
        places: Any = {node: _Earlier(index) for index, node in enumerate((*inputs, *members))}
        self._steps = [
            _Step(cut, ((places[node.args[0]],), {}))
            if (cut := cut_of(node))
            else _Step(
                function_of(node),
                map_arg((node.args, node.kwargs), places.__getitem__),
                node in widened,
            )
            for node in members
        ]
        self._outputs = tuple(places[node].index for node in outputs)
        self._ops = tuple(filter(None, map(called_op, members)))
        # By their text, since 1 == 1.0 == True and 0.0 == -0.0.
        steps = tuple(
            (step.function, repr(step.arguments), step.is_widened) for step in self._steps
        )
        self.key: Hashable = (steps, len(inputs), self._outputs)

    def __call__(self, *inputs: Any) -> Any:
        values: list[Any] = list(inputs)

        def resolve(item: Any) -> Any:
            if not isinstance(item, _Earlier):
                return item
            # Copies, so that an in-place step changes only its own result.
            return map_leaves(lambda symbol: Symbol(symbol.node), values[item.index])

        for function, arguments, is_widened in self._steps:
            args, kwargs = map_aggregate(arguments, resolve)
            value = function(*args, **kwargs)
            values.append(map_leaves(_widened, value) if is_widened else value)
        results = tuple(values[index] for index in self._outputs)
        return results if len(results) > 1 else results[0]

    def wrapped(self) -> tuple[object, ...]:
        return self._ops


def _widened(value: Symbol) -> Symbol:
    return value.astype(FLOAT32) if value.dtype.is_float and value.dtype.bits == 16 else value


class Forecast(NamedTuple):
    op: Op
    results: list[Layout]
    saved_inputs: list[int]
    saves_results: bool
    primitives: list[str]  # those evaluated for each element


class Forecasts:
    """Plans calls without compiling them. Equal recipes, as in repeated layers, share an op."""

    def __init__(self) -> None:
        self._ops: dict[Hashable, Op] = {}
        self._known: dict[Hashable, Forecast | None] = {}

    def of(self, recipe: Recipe, inputs: tuple[Spec | None, ...]) -> Forecast | None:
        """An input of None is a number. The result is None if the recipe is no formula."""
        key = (recipe.key, inputs)
        if key not in self._known:
            if recipe.key not in self._ops:
                self._ops[recipe.key] = Op(recipe, "fused region")
            try:
                with COMPILE_LOCK:
                    self._known[key] = _forecast(self._ops[recipe.key], inputs)
            except Exception:  # noqa: BLE001 - PyTorch refuses traced values in many ways
                self._known[key] = None
        return self._known[key]


def _forecast(op: Op, inputs: tuple[Spec | None, ...]) -> Forecast:
    operands = tuple(Operand(spec and spec.layout, index) for index, spec in enumerate(inputs))
    request = Request(operands, {}, {}, TORCH)
    call = plan_forward(op.formula, request)
    results = [call.layouts[slot] for slot in leaves_of(call.result)]
    primitives = [item.op for item in topological(values_only(call.outputs)) if item.varies]
    wanted = tuple(
        operand
        for operand, spec in zip(operands, inputs, strict=True)
        if spec and spec.requires_grad
    )
    if not wanted:
        return Forecast(op, results, [], False, primitives)
    saved, saves_results = choose_saved(gradients_of(op.formula, request, wanted))
    return Forecast(op, results, list(map(operands.index, saved)), saves_results, primitives)

"""What Dynamo traces in place of a call on an op: one node, which AOTAutograd later runs."""

from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch.fx.experimental.symbolic_shapes import guard_scalar

from eltwise.op import Op


def trace_call(op: Op, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    label = op.label
    comptime(_guard_formula)
    return call_op(label, method, args, kwargs)


def call_op(label: str, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    op = Op.by_label[label]

    def settled(name: str, value: Any) -> Any:
        """Dynamo makes a number symbolic once it changes, but a static one selects a variant."""
        is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat)
        return guard_scalar(value) if is_symbolic and name in op.formula.static else value

    named = map(settled, op.formula.positional, args)
    args = (*named, *args[len(op.formula.positional) :])
    return getattr(op, method)(*args, **{name: settled(name, x) for name, x in kwargs.items()})


torch.compiler.allow_in_graph(call_op)  # type: ignore[no-untyped-call]


def _guard_formula(context: Any) -> None:
    """Compile again if something that the formula reads changes, which Dynamo cannot see."""
    formula = Op.by_label[context.get_local("label").as_python_constant()].formula

    def install(builder: Any, guard: Any) -> None:
        generation = formula.generation

        def is_current(_: object) -> bool:
            formula.refresh()
            return formula.generation == generation

        if formula.watch.guards:
            reason = [f"what {formula.name} reads is unchanged"]
            builder.guard_manager.root.add_lambda_guard(is_current, reason, None)

    install_guard(GlobalStateSource().make_guard(install))

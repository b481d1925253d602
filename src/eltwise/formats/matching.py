"""For writers whose formats have a fixed list of operators: which of them is a step?"""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

from eltwise.errors import FormatError
from eltwise.formats.graphs import graph_of, step_graph
from eltwise.formats.model import Step
from eltwise.graph.dtypes import FLOAT32
from eltwise.graph.node import placeholders
from eltwise.op import CATALOGUE, Op


def built_in_name(step: Step) -> str:
    """Empty for a user's formula, even one that is called like a built-in."""
    return step.kind if CATALOGUE.get(step.kind) is step.op else ""


def settings_of(step: Step) -> dict[str, Any]:
    """With the defaults filled in."""
    assert step.op is not None
    parameters = step.op.formula.signature.parameters.values()
    defaults = {item.name: item.default for item in parameters if item.default is not item.empty}
    return defaults | dict(step.settings)


def computes_the_same(step: Step, op: Op, settings: Mapping[str, Any]) -> bool:
    """Whether the step has the op's very graph in float32, stated slopes included."""
    names = step.arguments or ()
    arrays = dict(zip(names, placeholders([FLOAT32] * len(names)), strict=True))
    if len(arrays) != len(set(op.formula.required) - set(settings)):
        return False
    return step_graph(step, arrays) == graph_of(
        step.kind, partial(op, **settings), [*arrays.values()]
    )


def as_float32(name: str, value: Any) -> float:
    """A setting for a format that keeps it in a float32, and in JSON, which has no infinity."""
    if not isinstance(value, Real) or not abs(float(value)) <= FLOAT32.max:
        raise FormatError(f"`{name}` would be {value!r}, and must be a finite float32 number.")
    return float(value)

"""The formulas that layers and networks stand for. Each takes its inputs, then its parameters.

They hold no arrays and no component, so an op made from one keeps no memory alive.
"""

import inspect
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from eltwise.graph.watch import Wrapper
from eltwise.layers.names import identifiers
from eltwise.op import Op

# An input's name, a component's name, or (name, index) for one result of several.
Source = str | tuple[str, int]


class Applied(Wrapper):
    """An op with its settings filled in. `names` says which argument each array is."""

    def __init__(self, op: Op, names: Sequence[str], settings: Mapping[str, Any]) -> None:
        self._op = op
        self._names = tuple(names)
        self._settings = dict(settings)

    def __call__(self, *arrays: Any) -> Any:
        formula = self._op.formula
        given = dict(zip(self._names, arrays, strict=True))
        extra = [given.pop(name) for name in self._names if is_variadic(self._op, name)]
        given |= self._settings
        parameters = formula.signature.parameters
        args = [given.pop(name, parameters[name].default) for name in formula.positional]
        return formula.inline([*args, *extra], given)

    def wrapped(self) -> tuple[object, ...]:
        return (self._op, *self._settings.values())


def is_variadic(op: Op, name: str) -> bool:
    """Whether an array of this name goes to the op's `*args`."""
    return name not in op.formula.named and takes(op, inspect.Parameter.VAR_POSITIONAL)


def takes(op: Op, kind: object) -> bool:
    return any(item.kind is kind for item in op.formula.signature.parameters.values())


class Step(NamedTuple):
    formula: "Applied | Wired"
    sources: tuple[Source, ...]
    parameter_count: int
    results: tuple[Source, ...]


class Wired(Wrapper):
    """Formulas that feed one another."""

    def __init__(
        self, inputs: Sequence[str], steps: Sequence[Step], outputs: Sequence[Source]
    ) -> None:
        self._inputs = inputs
        self._steps = steps
        self._outputs = outputs

    def __call__(self, *arrays: Any) -> Any:
        rest = iter(arrays)
        values: dict[Source, Any] = {name: next(rest) for name in self._inputs}
        for step in self._steps:
            inputs = [values[source] for source in step.sources]
            result = step.formula(*inputs, *islice(rest, step.parameter_count))
            values |= zip(step.results, as_tuple(result), strict=True)
        outputs = tuple(values[source] for source in self._outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def wrapped(self) -> tuple[object, ...]:
        return tuple(step.formula for step in self._steps)


class Named(Wrapper):
    """A formula with a signature, which is what makes it fit for an op.

    `order` picks the formula's arguments from the named ones, so that one may serve twice.
    """

    def __init__(
        self, formula: Applied | Wired, names: Sequence[str], order: Sequence[int]
    ) -> None:
        self._formula = formula
        self._order = order
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(name, kind) for name in identifiers(names)]
        )

    def __call__(self, *arrays: Any) -> Any:
        return self._formula(*(arrays[position] for position in self._order))

    def wrapped(self) -> tuple[object, ...]:
        return (self._formula,)


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)

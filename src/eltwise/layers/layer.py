"""`Layer`: an op with a name, settings and parameters."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from eltwise.graph.dtypes import FLOAT32
from eltwise.graph.node import View, array
from eltwise.graph.symbol import Symbol
from eltwise.graph.trace import trace
from eltwise.layers.component import Component
from eltwise.layers.names import checked_inputs
from eltwise.op import Op


class Layer(Component):
    """`inputs` defaults to the op's required arguments that are neither parameters nor settings.
    Give it to make an optional argument an input, as in `inputs=("x", "up")` for `swiglu`.
    """

    def __init__(
        self,
        name: str,
        op: Op,
        /,
        *,
        device: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        inputs: str | Sequence[str] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name, device)
        self.op = op
        self.settings = {k: tuple(v) if type(v) is list else v for k, v in settings.items()}
        self._parameters = dict(parameters or {})
        if inputs is None:
            inputs = [n for n in op.formula.required if n not in settings | self._parameters]
        self.inputs = checked_inputs(name, inputs)
        names = [*self.inputs, *self._parameters]
        leaves = {array(View(slot), FLOAT32): name for slot, name in enumerate(names)}
        traced = trace(name, partial(self._apply, [*map(Symbol, leaves)]), leaves)
        self._result_count = len(traced.outputs)

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self._parameters

    @property
    def result_count(self) -> int:
        return self._result_count

    def _apply(self, arrays: Sequence[Any]) -> Any:
        given = dict(zip([*self.inputs, *self._parameters], arrays, strict=True)) | self.settings
        return self.op(**given)

    def _reads(self) -> tuple[object, ...]:
        return (self.op, *self.settings.values())

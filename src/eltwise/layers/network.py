"""`Network`: a graph of layers and networks that runs as one op."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from eltwise.errors import ArgumentError
from eltwise.layers.component import Component
from eltwise.layers.errors import DuplicateNameError
from eltwise.layers.names import checked_inputs

# An input's name, a component's name, or (name, index) for one result of several.
Source = str | tuple[str, int]


class Network(Component):
    def __init__(
        self,
        name: str,
        inputs: str | Sequence[str] = ("x",),
        outputs: Sequence[Source] | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(name, device)
        self.inputs = checked_inputs(name, inputs)
        self._steps: dict[str, tuple[Component, tuple[Source, ...]]] = {}
        self._outputs = outputs

    def add(self, component: Component, *sources: Source) -> None:
        if component.name in self._steps or component.name in self.inputs:
            raise DuplicateNameError(f"{self.name} has something called {component.name!r}.")
        if len(sources) != len(component.inputs):
            raise ArgumentError(f"{component.name} takes one source for each of {component.inputs}")
        self._steps[component.name] = (component, sources)
        component.context = self.context
        vars(self).pop("fused", None)

    def __iter__(self) -> Iterator[tuple[Component, tuple[Source, ...]]]:
        return iter(self._steps.values())

    def __getitem__(self, name: str) -> Component:
        return self._steps[name][0]

    @property
    def outputs(self) -> tuple[Source, ...]:
        if self._outputs is not None:
            return (self._outputs,) if isinstance(self._outputs, str) else tuple(self._outputs)
        used = {source for _, sources in self for source in sources}
        return tuple(item for part, _ in self for item in _results(part) if item not in used)

    @outputs.setter
    def outputs(self, sources: Sequence[Source] | None) -> None:
        self._outputs = sources
        vars(self).pop("fused", None)

    @property
    def parameters(self) -> Mapping[str, Any]:
        return {f"{part.name}.{k}": v for part, _ in self for k, v in part.parameters.items()}

    @property
    def result_count(self) -> int:
        return len(self.outputs)

    def _apply(self, arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        values: dict[Source, Any] = {name: next(rest) for name in self.inputs}
        for part, sources in self:
            own = [next(rest) for _ in part.parameters]
            result = part._apply([*(values[source] for source in sources), *own])
            results = result if isinstance(result, tuple) else (result,)
            values |= zip(_results(part), results, strict=True)
        outputs = tuple(values[source] for source in self.outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _reads(self) -> tuple[object, ...]:
        return tuple(part._reads() for part, _ in self)


def _results(component: Component) -> list[Source]:
    name, count = component.name, component.result_count
    return [name] if count == 1 else [(name, index) for index in range(count)]

"""`Network`: a graph of layers and networks that runs as one op."""

from collections.abc import Iterator, Sequence
from typing import Any

from eltwise.arrays.program import MAX_OPERANDS
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.layers.component import Component
from eltwise.layers.definition import Device
from eltwise.layers.errors import AlreadyBuiltError, ContextError, DuplicateNameError
from eltwise.layers.names import checked_inputs, checked_name
from eltwise.layers.parameters import Parameter, ties_among
from eltwise.layers.wiring import Source, Step, Wired

_MOST_LISTED = 12


class Network(Component):
    """Iterating gives each component with its sources, in order; `network[name]` gives one."""

    def __init__(
        self,
        name: str,
        inputs: str | Sequence[str] = ("x",),
        outputs: Source | Sequence[Source] | None = None,
        device: Device = None,
    ) -> None:
        super().__init__(name, checked_inputs(checked_name(name), inputs))
        self._steps: dict[str, tuple[Component, tuple[Source, ...]]] = {}
        self._counts = dict.fromkeys(self.inputs, 1)  # of the results under each name
        self._outputs = _as_sources(outputs)  # which may name layers that are yet to come
        if device is not None:
            self.set_context(device)

    def add(self, component: Component, *sources: Source) -> str:
        """Append a layer or a network, with one source for each of its inputs. Returns its name.

        A source is one of this network's inputs, an earlier component's name, or `(name, index)`
        for one result of several.
        """
        self._check_can_change()
        self._check_can_join(component)
        name = component.name
        if len(sources) != len(component.inputs):
            raise ArgumentTypeError(
                f"{self.name}: {name} takes one source for each of {list(component.inputs)}, and "
                f"was given {len(sources)}."
            )
        resolved = tuple(map(self._resolved, sources))
        for new in (name, *(f"{name}.{key}" for key in component._uses)):
            if new in self._counts or new in self._uses:
                raise DuplicateNameError(
                    f"{self.name} has something called {new!r} already. Choose another name."
                )
        count = component.result_count
        ties = self._ties_with(component)
        if self.context and not component.context:
            component._enter(self.context)
        if ties:
            component.release()  # a build of its own would keep the replaced parameters
            component._tie(ties)
        self._claim(component)
        self._steps[name], self._counts[name] = (component, resolved), count
        self._uses |= {f"{name}.{key}": item for key, item in component._uses.items()}
        known = set(self._parameters.values() if ties else ())
        self._parameters |= {
            f"{name}.{key}": item
            for key, item in component._parameters.items()
            if item not in known
        }
        self._fused = None
        return name

    def _ties_with(self, component: Component) -> dict[Parameter, Parameter]:
        if not component._parameters or len(self._parameters) > MAX_OPERANDS:  # too many to run
            return {}
        return ties_among(component._parameters.values(), self._parameters.values())

    def _check_can_change(self) -> None:
        if self.is_built:
            raise AlreadyBuiltError(f"{self.name} is built, so it is fixed. Call release first.")
        if self._network is not None:
            raise ContextError(
                f"{self.name} is part of {self._network}, so it is fixed. Finish it before adding."
            )

    def _check_can_join(self, component: Component) -> None:
        if not isinstance(component, Component):
            raise ArgumentTypeError(
                f"{self.name}: add takes a Layer or a Network, not a {type(component).__name__}."
            )
        if component is self:
            raise ArgumentError(f"{self.name} cannot be part of itself.")
        if component.name in self._counts:
            return  # the clash of names is the clearer complaint
        if component._network is not None:
            raise ContextError(
                f"{component.name} is part of {component._network} already. Add "
                "its copy(device=None)."
            )
        if component.context not in (None, self.context):
            raise ContextError(
                f"{component.name} has a context of its own, and would get a second from "
                f"{self.name}. Make it without a device, or add its copy(device=None)."
            )

    def _resolved(self, source: Source) -> Source:
        """A source checked, and in its one spelling: a bare name wherever that is enough."""
        if not _is_source(source):
            raise ArgumentTypeError(
                f"{self.name}: a source is a name or (name, index), and got {source!r}."
            )
        name, index = (source, None) if isinstance(source, str) else source
        if name not in self._counts:
            known = list(self._counts)[-_MOST_LISTED:]
            raise ArgumentError(f"{self.name} has nothing called {name!r} yet. It ends in {known}.")
        count = self._counts[name]
        if count == 1 and not index:
            return name
        if index is None or not 0 <= index < count:
            raise ArgumentError(
                f"{self.name}: {source!r} is not one result. {name} has {count}: write "
                f"({name!r}, index), counting from 0."
            )
        return name, index

    def __iter__(self) -> Iterator[tuple[Component, tuple[Source, ...]]]:
        return iter(self._steps.values())

    def __contains__(self, name: object) -> bool:
        return name in self._steps

    def __getitem__(self, name: str) -> Component:
        if name not in self._steps:
            raise KeyError(f"{self.name} has no component called {name!r}.")
        return self._steps[name][0]

    @property
    def outputs(self) -> tuple[Source, ...]:
        """By default, the results that nothing consumes. Set None to go back to those."""
        if self._outputs is not None:
            return tuple(map(self._resolved, self._outputs))
        used = {source for _, sources in self for source in sources}
        return tuple(
            item for name in self._steps for item in self._results(name) if item not in used
        )

    @outputs.setter
    def outputs(self, sources: Source | Sequence[Source] | None) -> None:
        self._check_can_change()
        self._outputs, self._fused = _as_sources(sources), None

    def _results(self, name: str) -> tuple[Source, ...]:
        count = self._counts[name]
        return (name,) if count == 1 else tuple((name, index) for index in range(count))

    @property
    def result_count(self) -> int:
        return len(self._checked_outputs())

    def _checked_outputs(self) -> tuple[Source, ...]:
        if not (outputs := self.outputs):
            raise ArgumentError(f"{self.name} has no outputs. Add a layer to it, or set them.")
        return outputs

    def _formula(self) -> Wired:
        steps = [
            Step(part._formula(), sources, len(part._uses), self._results(part.name))
            for part, sources in self
        ]
        return Wired(self.inputs, steps, self._checked_outputs())

    def _parts(self) -> Iterator[Component]:
        return (part for part, _ in self)

    def _applied_to(self, sources: Sequence[str]) -> str:
        return f"network({', '.join(sources)})"

    def _contents(self) -> Iterator[str]:
        for part, sources in self:
            yield f"{part.name} = {part._applied_to([*map(_spelt, sources)])}"
            yield from (f"  {line}" for line in part._contents())
        yield f"outputs: {', '.join(map(_spelt, self._outputs or self.outputs))}"


def _is_source(value: object) -> bool:
    is_pair = isinstance(value, tuple | list) and list(map(type, value)) == [str, int]
    return is_pair or isinstance(value, str)


def _as_sources(value: Any) -> tuple[Source, ...] | None:
    if value is None:
        return None
    sources = (value,) if _is_source(value) or not isinstance(value, tuple | list) else tuple(value)
    if not all(map(_is_source, sources)):
        raise ArgumentTypeError(f"An output is a name or (name, index), and got {value!r}.")
    return sources


def _spelt(source: Source) -> str:
    return source if isinstance(source, str) else f"{source[0]}[{source[1]}]"

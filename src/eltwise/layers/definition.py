"""What a layer or a network is before any build: names, parameters and a device."""

import copy
import weakref
from collections.abc import Iterator, Mapping
from types import EllipsisType
from typing import Any, Self

from eltwise.arrays.ndarray import Array
from eltwise.layers.context import Context
from eltwise.layers.errors import ContextError
from eltwise.layers.names import checked_name
from eltwise.layers.parameters import Parameter, Parameters
from eltwise.layers.wiring import Applied, Named, Wired
from eltwise.op import Op

Device = str | Context | None


class Definition:
    def __init__(self, name: str, inputs: tuple[str, ...]) -> None:
        # Anything that JSON can hold. "description" replaces the text that `str` gives.
        self.metadata: dict[str, Any] = {}
        self._name = checked_name(name)
        self._inputs = inputs
        self._uses: dict[str, Parameter] = {}  # as the formula takes them, tied ones repeated
        self._parameters: dict[str, Parameter] = {}  # each once, under the name of its first use
        self._context: Context | None = None
        self._network: str | None = None  # the name of the one that it was added to
        self._outer: weakref.ref[Definition] | None = None  # that network, while it lives
        self._fused: Op | None = None

    # What each kind supplies

    @property
    def result_count(self) -> int:
        raise NotImplementedError

    def _formula(self) -> Applied | Wired:
        raise NotImplementedError

    def _parts(self) -> Iterator[Any]:
        yield from ()

    def _family(self) -> Iterator[Any]:
        """Itself, and everything inside it."""
        yield self
        for part in self._parts():
            yield from part._family()

    def _lineage(self) -> Iterator[Any]:
        """Itself, and then the networks around it, from the inside out."""
        yield self
        if self._outer and (outer := self._outer()) is not None:
            yield from outer._lineage()

    # What it is

    @property
    def name(self) -> str:
        return self._name

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._inputs

    @property
    def fused(self) -> Op:
        """The one op that it runs, whose arguments are the inputs and then the parameters."""
        if self._fused is None:
            names = [*self.inputs, *self._parameters]
            positions = {p: n for n, p in enumerate(self._parameters.values(), len(self.inputs))}
            order = [*range(len(self.inputs)), *(positions[item] for item in self._uses.values())]
            self._fused = Op(Named(self._formula(), names, order), self.name)
        return self._fused

    @property
    def parameters(self) -> Parameters:
        """The arrays by name. In a network, a name is "layer.parameter".

        An array that was given more than once is one parameter, under its first name.
        """
        return Parameters(self._parameters)

    def numpy_parameters(self) -> dict[str, Array]:
        """Copies of the parameters in NumPy, wherever they are kept."""
        return {name: Context.download(array).copy() for name, array in self.parameters.items()}

    @property
    def parameter_count(self) -> int:
        """The elements in all parameters."""
        return sum(parameter.layout.size for parameter in self._distinct_parameters())

    def _distinct_parameters(self) -> list[Parameter]:
        """Assigning can leave two parameters with one array."""
        return list({id(item.array): item for item in self._parameters.values()}.values())

    def _tie(self, ties: Mapping[Parameter, Parameter]) -> None:
        """Replace some parameters by others, which then get the sum of both gradients."""
        for member in self._family():
            member._uses = {name: ties.get(item, item) for name, item in member._uses.items()}
            first_names: dict[Parameter, str] = {}
            for name, item in member._uses.items():
                first_names.setdefault(item, name)
            member._parameters = {name: item for item, name in first_names.items()}
            member._fused = None

    # Where it runs

    @property
    def context(self) -> Context | None:
        return self._context

    @property
    def device(self) -> str | None:
        return self._context.device if self._context else None

    def set_context(self, device: str | Context) -> None:
        """Give a device, once, to what was made without one. Its parameters move there."""
        if self._context:
            raise ContextError(
                f"{self.name} has a context already, on {self.device}. For another device, use "
                "copy(device=...)."
            )
        if self._network is not None:
            raise ContextError(f"{self.name} gets its context from {self._network}. Set it there.")
        self._enter(device if isinstance(device, Context) else Context(device))

    def _enter(self, context: Context) -> None:
        # Everything is uploaded first, so that a failure changes nothing.
        moved = {id(item.array): context.upload(item.array) for item in self._distinct_parameters()}
        for parameter in self._parameters.values():
            parameter.array = moved[id(parameter.array)]
        for member in self._family():
            member._context = context

    def _require_context(self) -> Context:
        if self._context is None:
            owner = "it" if self._network is None else f"its network, {self._network},"
            raise ContextError(
                f"{self.name} has no context. Make {owner} with device=, or call set_context."
            )
        return self._context

    # Copies

    def copy(self, name: str | None = None, *, device: Device | EllipsisType = ...) -> Self:
        """Its like, unbuilt, with parameters and a context of its own.

        The device stays unless another is given. With `device=None` the copy can join a network.
        """
        twin = copy.deepcopy(self, {} if device is ... else {id(self._context): None})
        if name is not None:
            twin._name = checked_name(name)
            twin._claim_parts()
        if device is not None and device is not ...:
            twin.set_context(device)
        return twin

    def __copy__(self) -> Self:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_network": None, "_outer": None, "_fused": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._claim_parts()
        if self._context:
            self._enter(self._context)  # since parameters travel in the host's memory

    def _claim_parts(self) -> None:
        for part in self._parts():
            self._claim(part)

    def _claim(self, part: "Definition") -> None:
        part._network, part._outer = self.name, weakref.ref(self)

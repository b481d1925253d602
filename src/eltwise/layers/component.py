"""What a layer and a network have in common."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from eltwise.graph.watch import Wrapper
from eltwise.layers.context import Context
from eltwise.layers.names import checked_name, identifiers
from eltwise.op import Op


class Component:
    inputs: tuple[str, ...]

    def __init__(self, name: str, device: str | None) -> None:
        self.name = checked_name(name)
        self.context = None if device is None else Context(device)
        # Anything that JSON can hold. "description" replaces the text that `str` gives.
        self.metadata: dict[str, Any] = {}

    @property
    def device(self) -> str | None:
        return self.context.device if self.context else None

    @property
    def parameters(self) -> Mapping[str, Any]:
        raise NotImplementedError

    @property
    def result_count(self) -> int:
        raise NotImplementedError

    def numpy_parameters(self) -> dict[str, Any]:
        """The parameters as NumPy arrays, wherever they are kept."""
        return {name: np.asarray(value) for name, value in self.parameters.items()}

    def _apply(self, arrays: Sequence[Any]) -> Any:
        raise NotImplementedError

    def _reads(self) -> tuple[object, ...]:
        raise NotImplementedError

    @cached_property
    def fused(self) -> Op:
        """The op that it runs, whose arguments are the inputs and then the parameters."""
        return Op(_Whole(self), self.name)

    def __call__(self, *inputs: Any) -> Any:
        return self.fused(*inputs, *self.parameters.values())


class _Whole(Wrapper):
    def __init__(self, component: Component) -> None:
        self._component = component
        names = identifiers([*component.inputs, *component.parameters])
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def __call__(self, *arrays: Any) -> Any:
        return self._component._apply(arrays)

    def wrapped(self) -> tuple[object, ...]:
        return self._component._reads()

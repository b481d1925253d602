"""A layer's parameters and their gradients, and the live mappings through which they are seen."""

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from eltwise.arrays.ndarray import numpy_type
from eltwise.arrays.places import place_of
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.layers.kinds import located, moved
from eltwise.layers.memory import Buffer
from eltwise.plan.layout import Layout


class Parameter:
    """Shared by a layer and the networks around it, so that all of them see a change."""

    def __init__(self, name: str, array: Any) -> None:
        array = np.asarray(array) if isinstance(array, np.memmap | np.generic) else array
        place = located(array, name)
        if not place.is_array(array):
            raise ArgumentTypeError(f"`{name}` is a {type(array).__name__}. Pass a plain array.")
        place.layout(array, name)  # which refuses the types that kernels cannot read
        self.name = name
        self.array: Any = array
        self.keep(None)

    def keep(self, gradient: Any, buffer: Buffer | None = None) -> None:
        self.gradient = gradient
        self._buffer = weakref.ref(buffer) if buffer else None

    @property
    def own_gradient_bytes(self) -> int:
        """Those that no buffer accounts for."""
        is_counted = self._buffer and self._buffer()
        return 0 if self.gradient is None or is_counted else self.layout.nbytes

    @property
    def layout(self) -> Layout:
        return place_of(self.array).layout(self.array, self.name)

    def assign(self, array: Any) -> None:
        new, old = Parameter(self.name, array), self.layout
        if (new.layout.shape, new.layout.dtype) != (old.shape, old.dtype):
            raise ArgumentError(
                f"The parameter `{self.name}` is {old.dtype} {old.shape}, and cannot become "
                f"{new.layout.dtype} {new.layout.shape}. Convert the array, or make a new layer."
            )
        place = place_of(self.array)
        is_there = place_of(new.array).device == place.device
        self.array = new.array if is_there else moved(new.array, place)
        if self.gradient is not None and place_of(self.array) != place:
            self.keep(moved(self.gradient, place_of(self.array)))

    def gradient_or_zeros(self) -> Any:
        if self.gradient is None:
            zeros = np.zeros(self.layout.shape, numpy_type(self.layout.dtype))
            self.keep(place_of(self.array).upload(zeros))
        return self.gradient


class _ByName(Mapping[str, Any]):
    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._parameters = parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        return repr(dict(self))


class Parameters(_ByName):
    """Change an array in place, or assign another of its shape and type."""

    def __getitem__(self, name: str) -> Any:
        return self._parameters[name].array

    def __setitem__(self, name: str, array: Any) -> None:
        self._parameters[name].assign(array)


class Gradients(_ByName):
    """Each backward puts new arrays here, and leaves the earlier ones as they are."""

    def __getitem__(self, name: str) -> Any:
        return self._parameters[name].gradient_or_zeros()

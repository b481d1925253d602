"""A layer's parameters and their gradients, and the live mappings through which they are seen."""

import reprlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from eltwise.arrays.ndarray import NUMPY, numpy_type
from eltwise.arrays.places import place_of
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.layers.kinds import located, moved
from eltwise.layers.memory import Buffer
from eltwise.plan.layout import Layout


class Parameter:
    """Shared by the layers that use it and the networks around them, so that all see a change."""

    def __init__(self, name: str, array: Any) -> None:
        given = np.asarray(array) if isinstance(array, np.generic) else array
        array = np.asarray(given) if isinstance(given, np.memmap) else given
        place = located(array, name)
        if not place.is_array(array):
            raise ArgumentTypeError(f"`{name}` is a {type(array).__name__}. Pass a plain array.")
        place.layout(array, name)  # which refuses the types that kernels cannot read
        self.name = name
        self.array: Any = array
        # An object has one plain weak reference, which tells it apart after a move, or its death.
        self.given = weakref.ref(given)
        self.keep(None)

    def __reduce__(self) -> tuple[Any, ...]:
        is_here = place_of(self.array).device == "cpu"
        return Parameter, (self.name, self.array if is_here else moved(self.array, NUMPY))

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

    def _alike(self, role: str, array: Any) -> "Parameter":
        new, old = Parameter(self.name, array), self.layout
        if (new.layout.shape, new.layout.dtype) != (old.shape, old.dtype):
            raise ArgumentError(
                f"The {role} `{self.name}` is {old.dtype} {old.shape}, and cannot become "
                f"{new.layout.dtype} {new.layout.shape}. Convert the array, or make a new layer."
            )
        return new

    def assign_gradient(self, array: Any) -> None:
        if array is not self.gradient:  # as it is after `gradients[name] *= 0.5`
            self.keep(moved(self._alike("gradient of", array).array, place_of(self.array)))

    def assign(self, array: Any) -> None:
        if array is self.array:
            return
        new = self._alike("parameter", array)
        place = place_of(self.array)
        is_there = place_of(new.array).device == place.device
        self.array = new.array if is_there else moved(new.array, place)
        self.given = new.given
        if self.gradient is not None and place_of(self.array) != place:
            self.keep(moved(self.gradient, place_of(self.array)))

    def gradient_or_zeros(self) -> Any:
        if self.gradient is None:
            zeros = np.zeros(self.layout.shape, numpy_type(self.layout.dtype))
            self.keep(place_of(self.array).upload(zeros))
        return self.gradient


def ties_among(
    new: Iterable[Parameter], known: Iterable[Parameter] = ()
) -> dict[Parameter, Parameter]:
    """For each new parameter whose array an earlier one has, or was given, that earlier one."""
    holders = {id(mark): item for item in known for mark in (item.array, item.given)}
    ties = {}
    for item in new:
        first = holders.get(id(item.array)) or holders.get(id(item.given))
        if first:
            ties[item] = first
        else:
            holders[id(item.array)] = holders[id(item.given)] = item
    return ties


class _ByName(Mapping[str, Any]):
    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._parameters = parameters

    def _named(self, name: str) -> Parameter:
        if name not in self._parameters:
            raise KeyError(
                f"{name!r} is not among {reprlib.repr(list(self))}. An array that was given more "
                "than once goes by its first name."
            )
        return self._parameters[name]

    def __contains__(self, name: object) -> bool:
        return name in self._parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        return repr(dict(self))


class Parameters(_ByName):
    """Change an array in place, or assign another of its shape and type."""

    def __getitem__(self, name: str) -> Any:
        return self._named(name).array

    def __setitem__(self, name: str, array: Any) -> None:
        self._named(name).assign(array)


class Gradients(_ByName):
    """Each backward puts new arrays here, and leaves the earlier ones as they are."""

    def __getitem__(self, name: str) -> Any:
        return self._named(name).gradient_or_zeros()

    def __setitem__(self, name: str, array: Any) -> None:
        self._named(name).assign_gradient(array)

"""Calls on a GPU library's arrays that the native entry cannot read."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from eltwise.arrays.library import Place
from eltwise.arrays.ndarray import as_plain
from eltwise.arrays.places import check_one_device, place_of
from eltwise.calls.call import Request
from eltwise.calls.dispatch import Args, Dispatcher, Kwargs
from eltwise.errors import ArgumentError, ArgumentTypeError


class DeviceRoute:
    """`signature` gives all that a plan depends on in an array of this kind."""

    def __init__(self, kind: type, signature: Callable[[Any], Hashable]) -> None:
        self._kind = kind
        self._signature = signature

    def describe(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Request:
        place, plain = self._settle(dispatcher, args, kwargs)
        return dispatcher.request(place, *plain)[0]

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        with dispatcher.formula.naming_errors():
            place, plain = self._settle(dispatcher, args, kwargs)
        dispatcher.make_key = self._make_key
        return dispatcher.run(place, self._make_key(*plain)[0], *plain)

    def _make_key(self, args: Args, kwargs: Kwargs) -> tuple[Hashable, list[Any]]:
        operands: list[Any] = []
        return (self._key((*args, *kwargs.values()), operands), *kwargs), operands

    def _key(self, values: Args, operands: list[Any], depth: int = 0) -> tuple[Hashable, ...]:
        """As the native entry's: arrays by their signatures, and other objects by identity."""
        key: list[Hashable] = []
        for value in values:
            kind = type(value)
            if isinstance(value, self._kind):
                operands.append(value)
                key.append(self._signature(value))
            elif kind is float or (kind is int and value.bit_length() < 1024):
                operands.append(value)
                key.append(None)
            elif kind is tuple and depth < 32:
                key.append(self._key(value, operands, depth + 1))
            else:
                key.append(id(value))
        return tuple(key)

    def _settle(
        self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs
    ) -> tuple[Place, tuple[Args, Kwargs]]:
        """The one place of the call's arrays, and its arguments made plain."""
        values = dispatcher.named_leaves(args, kwargs)
        check_one_device(values)
        arrays = [(name, value) for name, value in values if isinstance(value, self._kind)]
        places = {place_of(value): name for name, value in arrays}
        if len(places) > 1:
            names = "` and `".join(places.values())
            raise ArgumentError(f"`{names}` belong to different contexts. Make them in one.")
        return next(iter(places)), dispatcher.each_leaf(self._plain, args, kwargs)

    def _plain(self, name: str, value: Any) -> Any:
        if name == "dtype" or isinstance(value, self._kind):
            return value
        return beside_other_arrays(name, value, f"a {self._kind.__module__} array. Make it one too")


def beside_other_arrays(name: str, value: Any, others: str) -> Any:
    """A number or a setting, made plain, in a call whose arrays are not NumPy's."""
    plain = value.item() if isinstance(value, np.generic) else as_plain(value, name)
    if isinstance(plain, np.ndarray):
        raise ArgumentTypeError(
            f"`{name}` is a {type(value).__name__}, and another argument is {others}."
        )
    return plain

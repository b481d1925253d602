"""Calls on arrays that no kernel reads directly: describing them, and keeping their plans."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from eltwise.arrays.library import unsupported_type
from eltwise.arrays.ndarray import NumPyRules
from eltwise.calls.call import Operand, Request
from eltwise.calls.dispatch import Direction, Dispatcher
from eltwise.calls.formula import Formula, map_leaves, trace_key
from eltwise.graph.dtypes import stored_type
from eltwise.locking import COMPILE_LOCK
from eltwise.plan.layout import Layout, Shape

Plan = TypeVar("Plan")
_MAX_PLANS = 512  # for each op and direction


class Shapes(NumPyRules):
    """A library of arrays of which only shapes and types are known. It promotes as NumPy does."""

    def is_array(self, value: object) -> bool:
        return hasattr(value, "shape") and not isinstance(value, type | np.dtype)

    def shape(self, array: Any) -> Shape:
        return tuple(array.shape)

    def layout(self, array: Any, name: str) -> Layout:
        dtype = stored_type(array.dtype) if isinstance(array.dtype, np.dtype) else None
        if dtype is None:
            raise unsupported_type(name, array.dtype, "astype")
        shape = self.shape(array)
        return Layout(shape, (0,) * len(shape), dtype)

    def is_writeable(self, array: Any) -> bool:
        return False

    def address(self, array: Any) -> int:
        raise TypeError("These arrays are not in memory.")

    def allocator(self, layout: Layout) -> None:
        return None


class Plans(Generic[Plan]):
    """Remembers `make(formula, direction, request)` for as long as the formula's traces hold."""

    def __init__(self, make: Callable[[Formula, Direction, Request], Plan]) -> None:
        self._make = make
        self._tables: WeakKeyDictionary[Dispatcher, dict[Hashable, Plan]] = WeakKeyDictionary()

    def get(self, dispatcher: Dispatcher, request: Request, setting: Hashable = None) -> Plan:
        """`setting` is whatever else the plan depends on."""
        described = map_leaves(_described, (request.args, request.kwargs, request.options))
        key = trace_key(described), setting
        with COMPILE_LOCK:
            if dispatcher not in self._tables:
                dispatcher.formula.derived.append(self._tables.setdefault(dispatcher, {}))
            table = self._tables[dispatcher]
            if (plan := table.get(key)) is None:
                plan = self._make(dispatcher.formula, dispatcher.direction, request)
                if len(table) == _MAX_PLANS:
                    del table[next(iter(table))]
                table[key] = plan
            return plan


def _described(value: object) -> object:
    if not isinstance(value, Operand):
        return value if isinstance(value, Hashable) else id(value)  # which planning will refuse
    return frozenset([(type(value.layout), value.layout)])  # which `trace_key` does not look into

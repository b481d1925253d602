"""Notices when something that a formula reads from outside has changed.

A formula's bytecode names the globals, closure cells and attributes that it reads, and so does
that of the helpers it calls. Where those lead to immutable values, comparing identities is enough.
Where they lead to anything else (a list, an object with methods), the formula is traced again on
every call: slower, but never stale.
"""

import dis
import enum
import operator
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from eltwise import registry
from eltwise.errors import TraceError
from eltwise.graph.dtypes import DType

_IMMUTABLE = (Number, str, bytes, type(None), enum.Enum, range, np.generic, np.dtype, DType)
# Their functions have no state that a formula's value could depend on.
_LIBRARIES = {
    "eltwise",
    "numpy",
    "math",
    "operator",
    "_operator",
    "itertools",
    "torch",
    "jax",
    "scipy",
}
_READS_ANYTHING = {"globals", "eval", "exec", "open", "input", "__import__"}


class Wrapper:
    """Base of eltwise's own callables, which read only what the callables inside them read."""

    __slots__ = ()

    def wrapped(self) -> tuple[object, ...]:
        raise NotImplementedError


class Watch:
    """What some values read, as it is now."""

    def __init__(self, *values: object) -> None:
        # Pairs of something to call and the very object that it must return.
        self.guards: list[tuple[Callable[[], object], object]] = []
        self._visited: set[FunctionType] = set()
        self._opaque = False
        for value in values:
            self._follow(value)
        if self._opaque:
            self.guards = [(object, None)]  # which never holds

    def is_current(self) -> bool:
        """Whether everything is known to be as it was."""
        try:
            return all(getter() is expected for getter, expected in self.guards)
        except (LookupError, AttributeError, ValueError):  # deleted since
            return False

    def _follow(self, value: Any) -> None:
        if isinstance(value, tuple | frozenset):
            for item in value:
                self._follow(item)
        elif isinstance(value, Wrapper):
            self._follow(value.wrapped())
        elif isinstance(value, MethodType):
            _refuse_own_derivative(value)
            self._opaque = True
        elif isinstance(value, partial):
            self._follow((value.func, value.args, *value.keywords.values()))
        elif isinstance(value, _IMMUTABLE):
            pass
        elif _is_from_library(value):
            if isinstance(value, FunctionType):  # which may wrap the user's, as jax.grad's does
                self._follow(getattr(value, "__wrapped__", None))
        elif isinstance(value, FunctionType):
            self._follow_function(value)
        else:
            self._opaque = True

    def _follow_function(self, function: FunctionType) -> None:
        if function in self._visited:
            return
        self._visited.add(function)
        self._follow((function.__defaults__, *(function.__kwdefaults__ or {}).values()))
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for opname, name, attributes in set(_outside_reads(function.__code__)):
            if opname == "LOAD_DEREF":
                if name in cells:
                    self._follow_chain(partial(getattr, cells[name], "cell_contents"), attributes)
            elif opname == "IMPORT_NAME":
                self._opaque |= name.partition(".")[0] not in _LIBRARIES
            elif name in function.__globals__:
                self._follow_chain(
                    partial(operator.getitem, function.__globals__, name), attributes
                )
            else:
                self._opaque |= name in _READS_ANYTHING

    def _follow_chain(self, getter: Callable[[], object], attributes: tuple[str, ...]) -> None:
        try:
            value = getter()
        except Exception:  # noqa: BLE001 - on a branch that the formula may never take
            self._opaque = True
            return
        if isinstance(value, ModuleType) and _is_from_library(value):
            self._opaque |= _is_random(value.__name__, *attributes)
            return
        self.guards.append((getter, value))
        if attributes and (isinstance(value, enum.Enum) or not isinstance(value, _IMMUTABLE)):
            self._follow_chain(partial(getattr, value, attributes[0]), attributes[1:])
        else:
            if isinstance(value, FunctionType) and not _is_from_library(value):  # for reloaders
                self.guards.append((partial(getattr, value, "__code__"), value.__code__))
            self._follow(value)


def _refuse_own_derivative(method: MethodType) -> None:
    owner = method.__self__
    if isinstance(owner, type) and issubclass(owner, tuple(registry.OWN_DERIVATIVES)):
        raise TraceError(
            f"A formula calls {owner.__name__}.{method.__name__}, whose backward it cannot see. "
            "Call that outside, or use detach: x + (f(x) - x).detach() passes a gradient through."
        )


def _is_from_library(value: object) -> bool:
    if isinstance(value, np.ufunc | np.vectorize):  # either may run the user's function
        return isinstance(value, np.ufunc) and not value.__name__.endswith("(vectorized)")
    if any(value is kind for kind in (float, int, bool)):
        return True
    if isinstance(value, ModuleType):
        module = value.__name__
    elif isinstance(value, FunctionType):  # whose `__module__` may be that of what it wraps
        module = value.__globals__.get("__name__", "")
    else:
        module = (getattr(value, "__module__", None) or "") if callable(value) else ""
    name = "" if isinstance(value, ModuleType) else getattr(value, "__name__", None)
    # Without a name it is an instance, such as a layer, and has state of its own.
    return (
        module.partition(".")[0] in _LIBRARIES and name is not None and not _is_random(module, name)
    )


def _is_random(*names: str) -> bool:
    return any(part in name for name in names for part in ("rand", "normal", "stats"))


def _outside_reads(code: CodeType) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Each name that the code loads from outside, with the attributes then read off it."""
    instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "IMPORT_NAME"):
            end = position + 1
            while instructions[end].opname in ("LOAD_ATTR", "LOAD_METHOD"):
                end += 1
            attributes = tuple(item.argval for item in instructions[position + 1 : end])
            yield instruction.opname, instruction.argval, attributes
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _outside_reads(inner)

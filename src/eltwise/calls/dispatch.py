"""Routes a call: to its cached program through the native entry, or here to be planned."""

import sys
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from eltwise.arrays import entry
from eltwise.arrays.ndarray import is_plain, layout_of
from eltwise.calls import backward
from eltwise.calls.array_likes import Conversion
from eltwise.calls.call import Call, Operand, Request
from eltwise.calls.executable import Executable, compile_call
from eltwise.calls.formula import Formula, is_number, map_leaves, trace_key
from eltwise.calls.forward import plan_forward
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.symbol import UntraceableError
from eltwise.graph.trace import is_tracing
from eltwise.locking import COMPILE_LOCK

_MAX_PROGRAMS = 512  # for each op and direction
_MAX_NESTING = 8
_SEQUENCES = ("wrt", "out", "accumulate")

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class _Static:
    """A static argument. Equal ones share a box, since the native entry goes by identity."""

    def __init__(self, value: object) -> None:
        self.value = value


@lru_cache(maxsize=4096)
def _box(key: Hashable) -> list[_Static]:
    return []


class Dispatcher:
    """One direction of one op. `install` is given the fastest callable that is safe."""

    leading: tuple[str, ...] = ()  # options that are passed by position, before the formula's own
    keywords: tuple[str, ...] = ()

    def __init__(self, formula: Formula, install: Callable[[Callable[..., Any]], None]) -> None:
        self.formula = formula
        self._install = install
        self._programs: dict[bytes, Executable] = {}
        self._native: Callable[..., Any] = self._load_native
        self._names = [*self.leading, *formula.positional]
        self._static_positions = [
            (name, self._names.index(name) if name in self._names else sys.maxsize)
            for name in formula.static
        ]
        formula.derived.append(self._programs)
        install(self._guarded)

    def plan(self, request: Request) -> Call:
        raise NotImplementedError

    def _inline(self, args: Args, kwargs: Kwargs) -> Any:
        raise NotImplementedError

    def _call_converted(self, conversion: Conversion, args: Args, kwargs: Kwargs) -> Any:
        raise NotImplementedError

    def _load_native(self, /, *args: Any, **kwargs: Any) -> Any:
        with COMPILE_LOCK:
            self._native = entry.load().dispatch.bind((self._programs, self._on_miss))
        return self._native(*args, **kwargs)

    def _guarded(self, /, *args: Any, **kwargs: Any) -> Any:
        """The way in for an op that has something to look at on every call."""
        formula = self.formula
        if is_tracing():
            return self._inline(args, kwargs)
        if not formula.watch.is_current():
            with COMPILE_LOCK:
                formula.refresh()
        if formula.check:
            formula.check(*args[len(self.leading) :], **kwargs)
        for name, position in self._static_positions:
            if name in kwargs:
                kwargs[name] = self._boxed(name, kwargs[name])
            elif position < len(args):
                args = (*args[:position], self._boxed(name, args[position]), *args[position + 1 :])
        return self._native(*args, **kwargs)

    def _boxed(self, name: str, value: object) -> object:
        try:
            shared = _box(trace_key(value))
        except TypeError:
            raise ArgumentTypeError(
                f"{self.formula.name}: `{name}` is static, so it must be hashable; it is a "
                f"{type(value).__name__}. Pass a number, a string or a tuple."
            ) from None
        if not shared:
            shared.append(_Static(value))
        return shared[0]

    def _each_argument(
        self, function: Callable[[str, Any], Any], args: Args, kwargs: Kwargs
    ) -> tuple[Args, Kwargs]:
        names = self._names + [
            f"argument {n + 1}" for n in range(len(self.formula.positional), len(args))
        ]
        return tuple(map(function, names, args)), {
            name: function(name, item) for name, item in kwargs.items()
        }

    def made_plain(self, conversion: Conversion, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        parameters = self.formula.signature.parameters

        def plain(name: str, value: Any) -> Any:
            if name in self.formula.static:
                return value
            is_sequence = name in _SEQUENCES or (
                name in parameters and type(parameters[name].default) is tuple
            )
            return conversion.plain(name, value, is_sequence=is_sequence)

        return self._each_argument(plain, args, kwargs)

    def request(self, args: Args, kwargs: Kwargs) -> tuple[Request, list[Any]]:
        """Plain arguments described, and their operands in the order of the native entry."""
        operands: list[Any] = []

        def describe(name: str, value: Any, depth: int = 0) -> Any:
            if name in self.formula.static:
                return value.value if isinstance(value, _Static) else value
            if depth > _MAX_NESTING:
                raise ArgumentError(
                    f"`{name}` has tuples nested more than {_MAX_NESTING} deep. Flatten it."
                )
            if type(value) is tuple:
                return tuple([describe(name, item, depth + 1) for item in value])
            if not is_plain(value):
                return value
            operands.append(value)
            if type(value) is not np.ndarray:
                return Operand(None, len(operands) - 1)
            return Operand(
                layout_of(value, name), len(operands) - 1, writeable=value.flags.writeable
            )

        args, kwargs = self._each_argument(describe, args, kwargs)
        options = dict(zip(self.leading, args, strict=False))
        options |= {name: kwargs.pop(name) for name in self.keywords if name in kwargs}
        return Request(args[len(self.leading) :], kwargs, options), operands

    def _on_miss(self, key: bytes | None, args: Args, kwargs: Kwargs | None) -> Any:
        kwargs = kwargs or {}
        if is_tracing():
            return self._inline(args, kwargs)
        conversion = Conversion()
        with self.formula.naming_errors():
            plain = self.made_plain(conversion, args, kwargs)
        if conversion.changed or self._prefers_scalars(conversion, args, kwargs):
            return self._call_converted(conversion, *plain)
        with self.formula.naming_errors():
            request, operands = self.request(args, kwargs)
            executable = self._programs.get(key or b"")
            if executable is None:
                # The key holds these objects' addresses, which must not be reused.
                known = (
                    *kwargs,
                    map_leaves(lambda item: None if is_plain(item) else item, (args, kwargs)),
                )
                with COMPILE_LOCK:
                    executable = compile_call(self.plan(request), len(operands), known)
                    self._remember(key, executable)
            return executable.run(operands)

    def _prefers_scalars(self, conversion: Conversion, args: Args, kwargs: Kwargs) -> bool:
        return False

    def _remember(self, key: bytes | None, executable: Executable) -> None:
        formula = self.formula
        is_simple = formula.watch.is_empty and not formula.static and not formula.check
        self._install(self._native if is_simple else self._guarded)
        if len(self._programs) >= _MAX_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        if key is not None:
            self._programs[key] = executable


class ForwardDispatcher(Dispatcher):
    keywords = ("out", "dtype")

    def plan(self, request: Request) -> Call:
        return plan_forward(self.formula, request)

    def _inline(self, args: Args, kwargs: Kwargs) -> Any:
        dtype = kwargs.pop("dtype", None)
        if kwargs.pop("out", None) is not None:
            raise UntraceableError(
                f"passes out= to {self.formula.name}", "Use the value that it returns."
            )
        result = self.formula.inline(args, kwargs)
        return result if dtype is None else map_leaves(lambda value: value.astype(dtype), result)

    def _prefers_scalars(self, conversion: Conversion, args: Args, kwargs: Kwargs) -> bool:
        values = (*args, *kwargs.values())
        return not conversion.has_arrays and any(map(is_number, values)) and not _has_array(values)

    def _call_converted(self, conversion: Conversion, args: Args, kwargs: Kwargs) -> Any:
        if not conversion.has_arrays:  # scalars in, scalars out
            if not _has_array((*args, *kwargs.values())):
                args, kwargs = self._each_argument(
                    lambda _, x: np.array(float(x)) if is_number(x) else x, args, kwargs
                )
            return map_leaves(lambda result: result[()], self._native(*args, **kwargs))
        masks: list[Any] = []
        if conversion.has_masks:
            with self.formula.naming_errors(), COMPILE_LOCK:
                conversion.check_can_hold_masks(kwargs.get("out"))
                request, operands = self.request(args, kwargs)
                masks = conversion.output_masks(self.plan(request), operands)
        remaining = iter(masks)
        return map_leaves(
            lambda result: conversion.restored(result, next(remaining, None)),
            self._native(*args, **kwargs),
        )


class BackwardDispatcher(Dispatcher):
    leading = backward.OPTIONS

    def plan(self, request: Request) -> Call:
        return backward.plan_backward(self.formula, request)

    def _inline(self, args: Args, kwargs: Kwargs) -> Any:
        raise UntraceableError(
            f"calls {self.formula.name}.backward", "Use ew.grad(op, name) inside a formula."
        )

    def _call_converted(self, conversion: Conversion, args: Args, kwargs: Kwargs) -> Any:
        """A masked element adds nothing to any gradient, and each gradient has its input's mask."""
        if not conversion.has_subclasses:
            return self._native(*args, **kwargs)
        options = dict(zip(self.leading, args, strict=False))
        with self.formula.naming_errors(), COMPILE_LOCK:
            request, operands = self.request(args, kwargs)
            gradients = backward.Backward(self.formula, request)
            if conversion.has_masks:
                hidden = conversion.output_masks(gradients.call, operands)
                for name in ("grad", "output"):
                    for total, item in zip(
                        hidden, gradients.call.per_output(name, options[name]), strict=True
                    ):
                        total |= False if (mask := conversion.mask_of(item)) is None else mask
                options["hidden"] = tuple(hidden)
        results = self._native(*options.values(), *args[len(options) :], **kwargs)

        def restored(wanted: Any, result: Any) -> Any:
            if type(result) is tuple:
                return tuple(map(restored, wanted, result))
            if result is None:
                return None
            source = options["output"] if wanted.position is None else operands[wanted.position]
            return conversion.restored(result, conversion.mask_of(source), source)

        return restored(gradients.wanted, results)


def _has_array(values: Args) -> bool:
    return any(
        _has_array(item) if type(item) is tuple else type(item) is np.ndarray for item in values
    )

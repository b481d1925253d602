"""Sends a call to its cached program through the native entry, or else to its host's route."""

import sys
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

from eltwise import registry
from eltwise.arrays import entry
from eltwise.arrays.gpu import GpuPlace
from eltwise.arrays.library import ArrayLibrary
from eltwise.calls.backward import plan_backward
from eltwise.calls.call import Call, Operand, Request
from eltwise.calls.executable import Executable, compile_call
from eltwise.calls.formula import Formula, leaves_of, map_leaves, trace_key
from eltwise.calls.forward import plan_forward
from eltwise.calls.gradients import OPTIONS
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.symbol import UntraceableError
from eltwise.graph.trace import is_tracing
from eltwise.locking import COMPILE_LOCK

_MAX_PROGRAMS = 512  # for each op and direction
_MAX_NESTING = 8
_SEQUENCES = ("wrt", "out", "accumulate")

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Direction(NamedTuple):
    plan: Callable[[Formula, Request], Call]
    leading: tuple[str, ...] = ()  # options that are passed by position, before the formula's own
    keywords: tuple[str, ...] = ()  # options that are passed among the formula's keywords
    adapt: Callable[[Request], Request] = lambda request: request  # for a call in a short form


FORWARD = Direction(plan_forward, keywords=("out", "dtype"))
BACKWARD = Direction(plan_backward, leading=OPTIONS)


class Route(Protocol):
    """How the calls on one host's arrays are made when the native entry has missed."""

    def call(
        self, dispatcher: "Dispatcher", key: bytes | None, args: Args, kwargs: Kwargs
    ) -> Any: ...

    def describe(self, dispatcher: "Dispatcher", args: Args, kwargs: Kwargs) -> Request: ...


class _Static:
    """A static argument. Equal ones share a box, since the native entry goes by identity."""

    value: object


@lru_cache(maxsize=4096)
def _box(key: Hashable) -> _Static:
    return _Static()


class Dispatcher:
    """One direction of one op. `call(args, kwargs)` is the way in."""

    def __init__(
        self,
        formula: Formula,
        direction: Direction,
        default_route: Route,
        *,
        only_route: bool = False,
    ) -> None:
        self.formula = formula
        self.direction = direction
        self._default_route = default_route
        self._only_route = only_route
        self._names = [*direction.leading, *formula.positional]
        parameters = formula.signature.parameters.values()
        self._sequences = {*_SEQUENCES, *(p.name for p in parameters if type(p.default) is tuple)}
        self._statics = [
            (name, self._names.index(name) if name in self._names else sys.maxsize)
            for name in formula.static
        ]
        self._table: dict[Any, Executable | Callable[..., Any]] = {}
        self._key_objects: dict[Hashable, object] = {}
        formula.derived += [self._table, self._key_objects]
        # Set by a route whose arrays the native entry cannot read. It gives the operands too.
        self.make_key: Callable[[Args, Kwargs], tuple[Hashable, list[Any]]] | None = None
        self.native: entry.Dispatch = self._load_native
        self.call: entry.Dispatch = self._with_statics if self._statics else self.native

    def _load_native(self, args: Args, kwargs: Kwargs) -> Any:
        if is_tracing():
            return self._inline(args, kwargs)
        self.native = entry.dispatch(self._table, self._on_miss, self.formula.guards)
        if not self._statics:
            self.call = self.native
        return self.native(args, kwargs)

    def _with_statics(self, args: Args, kwargs: Kwargs) -> Any:
        for name, position in self._statics:
            if name in kwargs:
                kwargs[name] = self._boxed(name, kwargs[name])
            elif position < len(args):
                args = (*args[:position], self._boxed(name, args[position]), *args[position + 1 :])
        return self.native(args, kwargs)

    def _boxed(self, name: str, value: object) -> _Static:
        try:
            box = _box(value if type(value) is int else trace_key(value))
        except TypeError:
            raise ArgumentTypeError(
                f"{self.formula.name}: `{name}` is static, so it must be hashable; it is a "
                f"{type(value).__name__}. Pass a number, a string or a tuple."
            ) from None
        box.value = value
        return box

    def _on_miss(self, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        if is_tracing():
            return self._inline(args, kwargs)
        self.formula.refresh()
        if self.make_key is not None:
            own_key, operands = self.make_key(args, kwargs)
            if callable(found := self._table.get(own_key)):
                return found(*operands)
        return self._route(args, kwargs).call(self, key, args, kwargs)

    def describe(self, args: Args, kwargs: Kwargs) -> Request:
        """A call's arguments described, without making it."""
        return self._route(args, kwargs).describe(self, args, kwargs)

    def _route(self, args: Args, kwargs: Kwargs) -> Route:
        if self._only_route:
            return self._default_route
        return registry.route_for(leaves_of((args, kwargs))) or self._default_route

    def _inline(self, args: Args, kwargs: Kwargs) -> Any:
        name = self.formula.name
        if self.direction is BACKWARD:
            raise UntraceableError(f"calls {name}.backward", "Use ew.grad inside a formula.")
        args, kwargs = self.each_argument(lambda _, value: _unboxed(value), args, kwargs)
        if kwargs.pop("out", None) is not None:
            raise UntraceableError(f"passes out= to {name}", "Use the value that it returns.")
        dtype = kwargs.pop("dtype", None)
        result = self.formula.inline(args, kwargs)
        return result if dtype is None else map_leaves(lambda value: value.astype(dtype), result)

    def each_argument(
        self, function: Callable[[str, Any], Any], args: Args, kwargs: Kwargs
    ) -> tuple[Args, Kwargs]:
        """The arguments, each replaced by `function(name, value)`, in the native entry's order."""
        extra = range(len(self.formula.positional), len(args))
        names = self._names + [f"argument {index + 1}" for index in extra]
        by_position = tuple(map(function, names, args))
        return by_position, {name: function(name, value) for name, value in kwargs.items()}

    def each_leaf(
        self, function: Callable[[str, Any], Any], args: Args, kwargs: Kwargs
    ) -> tuple[Args, Kwargs]:
        """The same through tuples, skipping static arguments. Lists of settings become tuples."""
        return self.each_argument(partial(self._visit, function), args, kwargs)

    # Not a closure: one that calls itself is a cycle, and would keep the arrays alive.
    def _visit(
        self, function: Callable[[str, Any], Any], name: str, value: Any, depth: int = 0
    ) -> Any:
        if name in self.formula.static:
            return value
        if depth > _MAX_NESTING:
            raise ArgumentError(f"`{name}` nests tuples over {_MAX_NESTING} deep. Flatten it.")
        if type(value) is tuple or (type(value) is list and name in self._sequences):
            return tuple([self._visit(function, name, item, depth + 1) for item in value])
        return function(name, value)

    def named_leaves(self, args: Args, kwargs: Kwargs) -> list[tuple[str, Any]]:
        found: list[tuple[str, Any]] = []
        self.each_leaf(lambda name, value: found.append((name, value)), args, kwargs)
        return found

    def request(
        self, library: ArrayLibrary, args: Args, kwargs: Kwargs
    ) -> tuple[Request, list[Any]]:
        """Plain arguments described, and their operands in the native entry's order."""
        operands: list[Any] = []

        def describe(name: str, value: Any) -> Any:
            if library.is_array(value):
                layout, writeable = library.layout(value, name), library.is_writeable(value)
                operand = Operand(layout, len(operands), writeable=writeable)
            elif library.is_number(value):
                operand = Operand(None, len(operands))
            else:
                return value
            operands.append(value)
            return operand

        described = self.each_leaf(describe, args, kwargs)
        args, kwargs = self.each_argument(lambda _, value: _unboxed(value), *described)
        leading, keywords = self.direction.leading, self.direction.keywords
        options = dict(zip(leading, args, strict=False))
        options |= {name: kwargs.pop(name) for name in keywords if name in kwargs}
        return self.direction.adapt(
            Request(args[len(leading) :], kwargs, options, library)
        ), operands

    def run(
        self,
        library: ArrayLibrary,
        key: Hashable,
        args: Args,
        kwargs: Kwargs,
        prepare: Callable[[Request, list[Any]], Executable | Callable[..., Any]] | None = None,
    ) -> Any:
        """Make a call on plain arguments, and keep what it took for the next one like it.

        That is a compiled program, unless `prepare` makes something else to give the operands to.
        """
        with self.formula.naming_errors():
            request, operands = self.request(library, args, kwargs)
            found = self._table.get(key)
            if found is None:
                with COMPILE_LOCK:
                    found = (prepare or self.compile)(request, operands)
                    self._remember(key, found, (args, kwargs), operands)
        if isinstance(found, Executable):
            with self.formula.naming_errors():
                safe = found.separated(operands)
            return entry.execute(found)(*safe)
        return found(*operands)

    def compile(self, request: Request, operands: list[Any]) -> Executable | Callable[..., Any]:
        return compile_for_device(self.direction.plan(self.formula, request), len(operands))

    def _remember(
        self, key: Hashable, found: Any, arguments: tuple[Args, Kwargs], operands: list[Any]
    ) -> None:
        if key is None:
            return
        if len(self._table) >= _MAX_PROGRAMS:
            oldest = next(iter(self._table))
            del self._table[oldest], self._key_objects[oldest]
        # The key holds the addresses of the other arguments, which must not be reused.
        passing = set(map(id, operands))
        others = [value for value in leaves_of(arguments) if id(value) not in passing]
        self._key_objects[key] = (*others, *arguments[1])
        self._table[key] = found


def compile_for_device(call: Call, given: int) -> Executable | Callable[..., Any]:
    if not isinstance(call.library, GpuPlace):
        return compile_call(call, given)
    from eltwise.calls.gpu_program import GpuProgram  # which most programs never need

    return GpuProgram(call, call.library, given)


def is_same_call(a: tuple[Args, Kwargs], b: tuple[Args, Kwargs]) -> bool:
    """Whether converting the arguments has left them as the native entry read them."""
    return list(map(id, leaves_of(a))) == list(map(id, leaves_of(b)))


def _unboxed(value: object) -> object:
    return value.value if isinstance(value, _Static) else value

"""A user's function, with its traces and the watch that keeps them true."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.node import Node, substitute
from eltwise.graph.symbol import Symbol, as_node, convert
from eltwise.graph.trace import Trace, trace
from eltwise.graph.watch import Watch, Wrapper
from eltwise.locking import COMPILE_LOCK

RESERVED = ("out", "dtype", "grad", "wrt", "accumulate", "output")
_MAX_TRACES = 128
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Formula:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        static: Sequence[str] = (),
    ) -> None:
        self.function = function
        self.name = name
        self.static = tuple(dict.fromkeys(static))
        try:
            self.signature = inspect.signature(function)
        except (TypeError, ValueError):
            raise ArgumentTypeError(
                f"fuse needs a function whose parameters it can read, and got {function!r}. Wrap "
                "it, as in fuse(lambda x: f(x))."
            ) from None
        parameters = self.signature.parameters
        for parameter in parameters:
            if parameter in RESERVED:
                raise ArgumentError(
                    f"{name}: the parameter `{parameter}` collides with a keyword of the call "
                    f"({', '.join(RESERVED)}). Rename it, or wrap the function in a lambda."
                )
        for parameter in self.static:
            if parameter not in parameters or parameters[parameter].kind in _VARIADIC:
                raise ArgumentError(
                    f"{name}: `static` names {parameter!r}, which is not among {self}."
                )
        self.positional = [key for key, item in parameters.items() if item.kind in _POSITIONAL]
        self.named = [key for key, item in parameters.items() if item.kind not in _VARIADIC]
        self.required = [
            key for key in self.named if parameters[key].default is inspect.Parameter.empty
        ]
        self.watch = Watch()
        self.guards: list[tuple[object, ...]] = [()]  # the watch's, where the native entry looks
        # Set once something that it reads has changed: its constants then become run-time numbers.
        self.is_volatile = False
        self.generation = 0  # how often the traces have been forgotten
        self.derived: list[dict[Any, Any]] = []  # caches that are only as good as the traces
        self._traces: dict[Hashable, tuple[Trace, Callable[[], Trace], tuple[object, ...]]] = {}

    def __str__(self) -> str:
        bare = [item.replace(annotation=item.empty) for item in self.signature.parameters.values()]
        return f"{self.name}{inspect.Signature(bare)}"

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (ArgumentError, ArgumentTypeError) as error:
            error.args = (f"{self.name}: {error}",)
            raise

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        """The arguments by parameter, defaults included."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(f"{error}. The call is {self}.") from None
        bound.apply_defaults()
        return bound

    def inline(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Record this formula as part of the one that is being traced."""
        with self.naming_errors():
            bound = self.bind(args, kwargs)
            return self._run(bound)

    def _run(self, bound: inspect.BoundArguments) -> Any:
        arguments = bound.arguments.copy()
        for name, value in bound.arguments.items():
            if name in self.static:
                continue
            arguments[name] = map_leaves(_own_symbol, value)
            if self.signature.parameters[name].annotation is Symbol:
                if isinstance(value, tuple | str | None):
                    raise ArgumentTypeError(
                        f"`{name}` is a {type(value).__name__}. Pass an array, a list or a number."
                    )
                arguments[name] = Symbol(as_node(value))
        own = inspect.BoundArguments(self.signature, arguments)
        return self.function(*own.args, **own.kwargs)

    def trace(self, bound: inspect.BoundArguments, leaves: Mapping[Node, str]) -> Trace:
        """The graph for arguments in which symbols stand for the arrays and numbers."""
        key = trace_key(bound.arguments)
        if key not in self._traces:
            run = partial(trace, self.name, partial(self._run, bound), leaves)
            statics = tuple(bound.arguments[name] for name in self.static)
            result = run()
            if len(self._traces) == _MAX_TRACES:
                self._forget()
            self._rewatch(statics)  # which may refuse the formula, so it comes first
            self._traces[key] = (result, run, statics)
        return self._traces[key][0]

    def refresh(self) -> None:
        """Forget the traces if any of them would now come out differently."""
        if not self.watch.is_current():
            with COMPILE_LOCK:
                self._retrace()

    def _retrace(self) -> None:
        try:
            unchanged = all(run() == result for result, run, _ in self._traces.values())
        except Exception:  # noqa: BLE001 - the call that needs this variant will raise it again
            unchanged = False
        if not unchanged:
            self.is_volatile = True
            self._forget()
        self._rewatch()

    def _forget(self) -> None:
        self.generation += 1
        self._traces.clear()
        for table in self.derived:
            table.clear()

    def _rewatch(self, *more: object) -> None:
        self.watch = Watch(
            self.function, *more, *(statics for _, _, statics in self._traces.values())
        )
        self.guards[0] = tuple(item for guard in self.watch.guards for item in guard)


class _Frozen(Wrapper):
    def __init__(self, outputs: Sequence[Node], leaves: Sequence[Node]) -> None:
        self._outputs = outputs
        self._leaves = leaves

    def __call__(self, *operands: Any) -> tuple[Symbol, ...]:
        given = {}
        for leaf, operand in zip(self._leaves, operands, strict=True):
            # Promotion is part of the graph already, so the host's is undone.
            is_promoted = operand.node.op in ("convert", "as_number")
            stored = operand.node.args[0] if is_promoted else operand.node
            given[leaf] = convert(Symbol(stored), leaf.dtype).node
        return tuple(map(Symbol, substitute(self._outputs, given)))

    def wrapped(self) -> tuple[object, ...]:
        return ()


def frozen_formula(name: str, outputs: Sequence[Node], leaves: Sequence[Node]) -> Formula:
    """A traced graph as a formula that takes one argument for each leaf, and returns a tuple."""
    return Formula(_Frozen(outputs, leaves), name)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function through plain tuples and dictionaries, in the order of the native entry."""
    if type(value) is tuple:
        return tuple([map_leaves(function, item) for item in value])
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    return function(value)


def leaves_of(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def is_number(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def _own_symbol(value: object) -> object:
    """A formula gets symbols of its own, so that `x += 1` in it never changes its caller's."""
    return Symbol(as_node(value)) if is_number(value) or isinstance(value, Symbol) else value


def trace_key(value: object) -> Hashable:
    """Equal for arguments that trace alike. 1, 1.0 and True do not, nor do 0.0 and -0.0."""
    if isinstance(value, Symbol):
        return value.node
    if isinstance(value, dict):
        return dict, *((key, trace_key(item)) for key, item in value.items())
    if isinstance(value, tuple):
        return type(value), *map(trace_key, value)
    return type(value), value.hex() if isinstance(value, float) else value

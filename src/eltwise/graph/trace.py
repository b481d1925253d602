"""Runs a formula on symbols, and turns what goes wrong into an error about the user's line."""

import linecache
import os
import re
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import NamedTuple

from eltwise import registry
from eltwise.errors import EltwiseError, TraceError
from eltwise.graph.node import Node, topological
from eltwise.graph.symbol import UntraceableError, Value, as_node

_LIBRARIES = ("eltwise", "numpy", "torch", "jax", "contextlib")
# Code that takes only its own types says no more than the name of the class that it was given.
_STRANGERS = {
    "DType": (
        "a traced value's dtype",
        "That is not PyTorch's. For torch.finfo write x.dtype.eps, x.dtype.tiny or x.dtype.max, "
        "and for a constant write a plain number.",
    ),
    "Symbol": ("a traced value", "Use eltwise's, NumPy's or PyTorch's element-wise functions."),
}


class Order(NamedTuple):
    """Two numbers, each given with the call or constant, of which the first must not be greater."""

    lower: Node
    upper: Node
    complaint: str


class _State(threading.local):
    orders: "list[Order] | None" = None  # those of the trace in progress


_state = _State()


class Trace(NamedTuple):
    outputs: tuple[Node, ...]
    returns_tuple: bool
    orders: tuple[Order, ...]


def is_tracing() -> bool:
    """Whether this thread is inside a formula, where calling an op inlines it."""
    return _state.orders is not None


def require_order(lower: Value, upper: Value, complaint: str) -> None:
    """Refuse the call if `lower > upper`, where both are plain numbers; say nothing of others."""
    order = Order(as_node(lower), as_node(upper), complaint)
    if all(item.op in ("constant", "number") for item in order[:2]) and _state.orders is not None:
        _state.orders.append(order)


def trace(name: str, run: Callable[[], object], inputs: Mapping[Node, str]) -> Trace:
    """Record `run()`, which calls the formula on the given named leaves."""
    orders: list[Order] = []
    outer, _state.orders = _state.orders, orders
    try:
        with ExitStack() as contexts:
            for context in registry.TRACE_CONTEXTS:
                contexts.enter_context(context())
            result = run()
    except UntraceableError as error:
        raise _explained(error, name, inputs) from error
    except (TypeError, AttributeError) as error:
        stranger = re.search(rf"\b({'|'.join(_STRANGERS)})\b", str(error))
        if isinstance(error, EltwiseError) or not stranger:
            raise
        what, remedy = _STRANGERS[stranger[0]]
        refusal = UntraceableError(f"uses {what} where it cannot go ({error})", remedy)
        raise _explained(refusal.with_traceback(error.__traceback__), name, inputs) from error
    finally:
        _state.orders = outer

    results = result if isinstance(result, tuple) else (result,)
    if not results or any(isinstance(item, list | tuple | dict | None) for item in results):
        raise TraceError(f"{name} returns {result!r}. Return a value, or a flat tuple of values.")
    try:
        outputs = tuple(map(as_node, results))
    except UntraceableError as error:
        raise _explained(error, name, inputs) from None
    if any(item.op in ("array", "number") and item not in inputs for item in topological(outputs)):
        raise TraceError(
            f"{name} uses a traced value kept from another call. Pass it in as an argument."
        )
    return Trace(outputs, isinstance(result, tuple), tuple(dict.fromkeys(orders)))


def _explained(error: UntraceableError, name: str, inputs: Mapping[Node, str]) -> TraceError:
    place = line = origin = ""
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            path = frame.f_code.co_filename
            place = f" ({os.path.basename(path)}:{number})"
            line = f"\n    {linecache.getline(path, number, frame.f_globals).strip()}".rstrip()
    if error.value is not None:
        names = [f"`{inputs[item]}`" for item in topological([error.value]) if item in inputs]
        origin = f", computed from {' and '.join(names)}" if names else ""
    return TraceError(f"{name}{place} {error.action}{origin}.{line}\n{error.remedy}")

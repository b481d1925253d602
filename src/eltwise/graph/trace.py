"""Runs a formula on symbols, and turns what goes wrong into an error about the user's line."""

import os
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from eltwise.errors import TraceError
from eltwise.graph.node import Node, topological
from eltwise.graph.symbol import UntraceableError, as_node

_LIBRARY_FOLDERS = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
)


class _State(threading.local):
    tracing = False


_state = _State()


class Trace(NamedTuple):
    outputs: tuple[Node, ...]
    returns_tuple: bool


def is_tracing() -> bool:
    """Whether this thread is inside a formula, where calling an op inlines it."""
    return _state.tracing


def trace(name: str, run: Callable[[], object], inputs: Mapping[Node, str]) -> Trace:
    """Record `run()`, which calls the formula on the given named leaves."""
    was_tracing, _state.tracing = _state.tracing, True
    try:
        result = run()
    except UntraceableError as error:
        raise _explained(error, name, inputs) from error
    finally:
        _state.tracing = was_tracing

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
    return Trace(outputs, isinstance(result, tuple))


def _explained(error: UntraceableError, name: str, inputs: Mapping[Node, str]) -> TraceError:
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_FOLDERS)]
    place = line = origin = ""
    if users:
        place = f" ({os.path.basename(users[-1].filename)}:{users[-1].lineno})"
        line = f"\n    {users[-1].line}" if users[-1].line else ""
    if error.value is not None:
        names = [f"`{inputs[item]}`" for item in topological([error.value]) if item in inputs]
        origin = f", computed from {' and '.join(names)}" if names else ""
    return TraceError(f"{name}{place} {error.action}{origin}.{line}\n{error.remedy}")

"""How hosts plug in from above. Each loads only once the user has imported its library."""

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])

_HOST_MODULES = {"torch": "eltwise.hosts.pytorch"}

# What a host's module fills in.
# (a host's array type, the `Route` of calls on such arrays)
ROUTES: list[tuple[type, Any]] = []
# A host's function, or the name of one of its arrays' methods -> what it means on traced values
SPELLINGS: dict[object, Callable[..., Any]] = {}
# A host's element type -> the name of ours
TYPE_NAMES: dict[object, str] = {}
# (a host's array type, its value if it is just a number, or else None)
CONSTANTS: list[tuple[type, Callable[[Any], float | None]]] = []

# What a formula is traced inside, and what is checked whenever it uses a value.
TRACE_CONTEXTS: list[Callable[[], AbstractContextManager[object]]] = []
USE_CHECKS: list[Callable[[], None]] = []
# Bases of classes whose methods have a derivative of their own, which a trace would not see.
OWN_DERIVATIVES: list[type] = []

_loaded: set[str] = set()


def load_hosts() -> None:
    for library, module in _HOST_MODULES.items():
        if library not in _loaded and sys.modules.get(library) is not None:
            importlib.import_module(module)
            _loaded.add(library)


def traced_as_one_call(method: Method) -> Method:
    """Tell PyTorch's Dynamo what to trace in place of an op's method. Other callers pay nothing."""
    stand_ins = {"__call__": _traced_call, "backward": _traced_backward}  # it cannot take closures
    method._torchdynamo_inline = stand_ins[method.__name__]  # type: ignore[attr-defined]
    return method


def _traced_call(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _traced(op, "__call__", args, kwargs)


def _traced_backward(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _traced(op, "backward", args, kwargs)


def _traced(op: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from eltwise.hosts.pytorch import dynamo

    return dynamo.trace_call(op, method, args, kwargs)

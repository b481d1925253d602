"""How hosts plug in from above. Each loads only once the user has imported its library."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# A library -> its host's module. A call on several kinds of array goes to the first host here, so
# a library whose arrays hold another's comes before that one.
_HOST_MODULES = {
    "xarray": "eltwise.hosts.xarray",
    "pandas": "eltwise.hosts.pandas",
    "dask.array": "eltwise.hosts.dask",
    "jax": "eltwise.hosts.jax",
    "torch.distributed.tensor": "eltwise.hosts.pytorch.sharded",
    "torch": "eltwise.hosts.pytorch",
    "cupy": "eltwise.hosts.cupy",
    "pyopencl.array": "eltwise.hosts.pyopencl",
}

# What a host's module fills in.
# (a host's array types, the `Route` of calls on them, whose class is defined under that module)
ROUTES: list[tuple[type | tuple[type, ...], Any]] = []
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
_loading: set[str] = set()


def load_hosts() -> None:
    for library, module in _HOST_MODULES.items():
        if library not in _loaded and sys.modules.get(library) is not None:
            _loading.add(module)
            try:
                importlib.import_module(module)
            finally:
                _loading.discard(module)
            _loaded.add(library)


# A child would wait for ever for an import that another of its parent's threads had begun.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: list(map(importlib.import_module, _loading.copy())))


class _ThreadpoolctlWatcher:
    """threadpoolctl must know of our threads before it first sets limits, which may be before any
    op is called. Importing it ourselves would change the process's OpenMP settings."""

    library, host = "threadpoolctl", "eltwise.hosts.threadpools"

    def start(self) -> None:
        if sys.modules.get(self.library) is None:
            sys.meta_path.insert(0, self)
        else:
            importlib.import_module(self.host)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self.library else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_and_load_host(module: ModuleType) -> None:
                execute(module)
                importlib.import_module(self.host)

            spec.loader.exec_module = execute_and_load_host  # type: ignore[method-assign]
        return spec


_ThreadpoolctlWatcher().start()


def route_for(values: Sequence[object]) -> Any:
    """The route of the first host that owns one of a call's values, or None."""
    load_hosts()
    owners = [route for kind, route in ROUTES if any(isinstance(value, kind) for value in values)]
    return min(owners, key=_precedence, default=None)


def _precedence(route: object) -> int:
    home = type(route).__module__
    ranks = (rank for rank, host in enumerate(_HOST_MODULES.values()) if home.startswith(host))
    return next(ranks, len(_HOST_MODULES))


def is_dynamo_tracing() -> bool:
    """PyTorch's Dynamo traces a stand-in for this, so asking needs no import of PyTorch.

    An op's methods cannot have stand-ins themselves: a graph break would leave those unbound.
    """
    return False


is_dynamo_tracing._torchdynamo_inline = lambda: True  # type: ignore[attr-defined]


def traced_as_one_call(op: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from eltwise.hosts.pytorch import dynamo

    return dynamo.trace_call(op, method, args, kwargs)

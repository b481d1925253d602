"""How hosts plug in from above. Each loads only once the user has imported its library."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

_HOST_MODULES: dict[str, str] = {}

# What a host's module fills in.
# (a host's array type, the `Route` of calls on such arrays)
ROUTES: list[tuple[type, Any]] = []
# A host's function, or the name of one of its arrays' methods -> what it means on traced values
SPELLINGS: dict[object, Callable[..., Any]] = {}
# A host's element type -> the name of ours
TYPE_NAMES: dict[object, str] = {}
# (a host's array type, its value if it is just a number, or else None)
CONSTANTS: list[tuple[type, Callable[[Any], float | None]]] = []

_loaded: set[str] = set()


def load_hosts() -> None:
    for library, module in _HOST_MODULES.items():
        if library not in _loaded and sys.modules.get(library) is not None:
            importlib.import_module(module)
            _loaded.add(library)

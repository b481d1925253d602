"""One module for each group of cells."""

import importlib

_NAMES = "builtins fused random catalogue layouts call start memory values growth command"

GROUPS = {name: importlib.import_module(f"{__name__}.{name}").GROUP for name in _NAMES.split()}

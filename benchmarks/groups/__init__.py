"""One module for each group of cells, in the order of the report."""

from benchmarks.groups import builtins, catalogue

GROUPS = {module.__name__.rpartition(".")[2]: module.GROUP for module in (builtins, catalogue)}

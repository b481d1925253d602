"""One module for each group of cells."""

from benchmarks.groups import (
    builtins,
    call,
    catalogue,
    fused,
    growth,
    layouts,
    memory,
    random,
    start,
    values,
)

GROUPS = {
    module.__name__.rpartition(".")[2]: module.GROUP
    for module in (builtins, fused, random, catalogue, layouts, call, start, memory, values, growth)
}

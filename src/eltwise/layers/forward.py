"""The forward pass, planned once for each kind of arguments that a build meets."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from eltwise.arrays.ndarray import NUMPY
from eltwise.arrays.places import place_of
from eltwise.layers.build import Build
from eltwise.layers.kinds import is_tensor, is_watched, moved


def plan_forward_pass(build: Build, inputs: Sequence[Any], out: Any) -> Callable[..., Any]:
    """A function of the inputs and parameters. Where nothing needs doing, it is the op itself."""
    op, count = build.op, len(build.inputs)
    layouts = build.results_of(build.admit(inputs))
    build.check_devices(out=out)
    place, formula, generation = build.place, op.formula, op.formula.generation

    def on_moved(*arrays: Any, out: Any = None) -> Any:
        # Autograd gets copies, since it would not notice a change that is made through NumPy.
        is_kept = place is not NUMPY and is_watched(arrays)
        own = [
            place.upload(item) if is_kept and NUMPY.is_array(item) else moved(item, place)
            for item in arrays[count:]
        ]
        return op(*arrays[:count], *own, out=out)

    parameters = [item.array for item in build.parameters.values()]
    run = op if all(place_of(item) == place for item in parameters) else on_moved
    # A subclass comes back as itself, which only the op can arrange.
    if out is not None or not all(map(place.is_array, inputs)):
        return run
    has_tensors = any(map(is_tensor, inputs or parameters))
    # Saving a tensor writes its whole storage, so a smaller one must not lie in old results.
    buffers = [build.buffer(n, item, exactly=has_tensors) for n, item in enumerate(layouts)]
    if not any(buffers):
        return run
    rooms = list(zip(buffers, layouts, strict=True))
    owner = weakref.proxy(build)  # a cycle would keep the buffers until the collector runs

    def into_buffers(*arrays: Any) -> Any:
        if formula.watch.guards:
            formula.refresh()
        if formula.generation != generation:  # so its results may have other types or shapes
            owner.plans.clear()
        elif not (has_tensors and is_watched(arrays)):
            return run(
                *arrays, out=tuple([room and room.take(item, arrays) for room, item in rooms])
            )
        return run(*arrays)

    return into_buffers

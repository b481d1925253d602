"""Stand-in inputs for the shapes that `build` is given, and the run on them that compiles."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from eltwise.arrays.places import Place
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.dtypes import FLOAT32, STORED, stored_type
from eltwise.layers.backward import BackwardPass
from eltwise.layers.build import Build
from eltwise.layers.forward import plan_forward_pass
from eltwise.layers.kinds import located, unrecorded
from eltwise.layers.memory import COPIES
from eltwise.plan.layout import Shape, dense


def examples_for(
    owner: str, names: Sequence[str], shapes: Sequence[Any], dtype: Any, place: Place
) -> list[Any]:
    """An array for each input: the one given, or else one of the given shape, never filled."""
    types = dtype if isinstance(dtype, tuple | list) else [dtype] * len(names)
    for what, given in (("shape", shapes), ("type", types)):
        if len(given) != len(names):
            raise ArgumentTypeError(
                f"{owner} takes one {what} for each of {list(names)}, and was given {len(given)}."
            )
    arrays = {n: item for n, item in zip(names, shapes, strict=True) if getattr(item, "ndim", 0)}
    place = next((located(item, name) for name, item in arrays.items()), place)
    examples = []
    for name, shape, asked in zip(names, shapes, types, strict=True):
        stored = stored_type(asked)
        if asked is not None and stored not in STORED.values():
            raise ArgumentTypeError(f"{owner}: `dtype` is {asked!r}. Choose among {list(STORED)}.")
        if not hasattr(shape, "dtype"):
            layout = dense(_checked_shape(owner, name, shape), stored or FLOAT32)
            try:
                examples.append(place.block(max(layout.nbytes, 1))(layout))
            except ValueError as error:
                raise ArgumentError(f"{owner}: `{name}` cannot be {shape} ({error}).") from None
        elif stored in (None, located(shape, name).layout(shape, name).dtype):
            examples.append(shape)
        else:
            raise ArgumentError(f"{owner}: `dtype` is {stored}, but `{name}` is {shape.dtype}.")
    return examples


def _checked_shape(owner: str, name: str, shape: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = (-1,)
    if min(sizes, default=0) < 0:
        raise ArgumentError(
            f"{owner}: the shape of `{name}` is {shape!r}. Pass a tuple of whole numbers from 0 up."
        )
    return sizes


def rehearse(build: Build, inputs: Sequence[Any]) -> None:
    """Run the passes, which compiles them and makes the system back every buffer with memory."""
    parameters = list(build.parameters.values())
    arrays = (*inputs, *(item.array for item in parameters))
    forward = plan_forward_pass(build, inputs, None)
    if any(getattr(array, "requires_grad", False) for array in arrays):
        forward = partial(unrecorded, forward)
    results = [forward(*arrays) for _ in range(COPIES)]
    if not build.for_training:
        return
    states = [vars(item).copy() for item in parameters]
    try:
        backward = BackwardPass(build, inputs, None, results[0], None, None).run
        _ = [backward(inputs, results[0], None, None, None) for _ in range(COPIES)]
    finally:  # these gradients mean nothing
        for parameter, state in zip(parameters, states, strict=True):
            vars(parameter).update(state)

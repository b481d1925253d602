"""Calls on NumPy's arrays, and on whatever NumPy users pass for them."""

from typing import Any

from eltwise.arrays.ndarray import NUMPY
from eltwise.calls.array_likes import Conversion
from eltwise.calls.call import Request
from eltwise.calls.dispatch import FORWARD, Args, Dispatcher, Kwargs, is_same_call
from eltwise.calls.formula import map_leaves
from eltwise.calls.gradients import Gradients
from eltwise.locking import COMPILE_LOCK


class NumPyRoute:
    def describe(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Request:
        return dispatcher.request(NUMPY, *dispatcher.each_leaf(Conversion().plain, args, kwargs))[0]

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        conversion = Conversion()
        with dispatcher.formula.naming_errors():
            plain = dispatcher.each_leaf(conversion.plain, args, kwargs)
        is_forward = dispatcher.direction is FORWARD
        is_plain = is_same_call(plain, (args, kwargs))
        if is_forward and not conversion.has_arrays:  # scalars in, scalars out
            # Kept under a key that the native entry never makes, so that it always comes here.
            own_key = key + b"scalars" if key and is_plain else None
            results = (
                dispatcher.run(NUMPY, own_key, *plain)
                if not conversion.has_scalars
                else dispatcher.native(*plain)
            )
            return map_leaves(lambda result: result[()], results)
        if is_plain:
            return dispatcher.run(NUMPY, key, args, kwargs)
        if not conversion.has_subclasses:
            return dispatcher.native(*plain)
        return (_forward if is_forward else _backward)(dispatcher, conversion, *plain)


def _forward(dispatcher: Dispatcher, conversion: Conversion, args: Args, kwargs: Kwargs) -> Any:
    masks = []
    if conversion.has_masks:
        with dispatcher.formula.naming_errors(), COMPILE_LOCK:
            conversion.check_can_hold_masks(kwargs.get("out"))
            request, operands = dispatcher.request(NUMPY, args, kwargs)
            masks = conversion.output_masks(FORWARD.plan(dispatcher.formula, request), operands)
    remaining = iter(masks)
    results = dispatcher.native(args, kwargs)
    return map_leaves(lambda result: conversion.restored(result, next(remaining, None)), results)


def _backward(dispatcher: Dispatcher, conversion: Conversion, args: Args, kwargs: Kwargs) -> Any:
    """A masked element adds nothing to any gradient, and each gradient has its input's mask."""
    options = dict(zip(dispatcher.direction.leading, args, strict=False))
    with dispatcher.formula.naming_errors(), COMPILE_LOCK:
        request, operands = dispatcher.request(NUMPY, args, kwargs)
        gradients = Gradients(dispatcher.formula, request)
        if conversion.has_masks:
            hidden = conversion.output_masks(gradients.call, operands)
            for name in ("grad", "output"):
                for index, given in enumerate(gradients.call.per_output(name, options[name])):
                    if (mask := conversion.mask_of(given)) is not None:
                        hidden[index] |= mask
            options["hidden"] = tuple(hidden)
    results = dispatcher.native((*options.values(), *args[len(options) :]), kwargs)

    def restored(wanted: Any, result: Any) -> Any:
        if type(result) is tuple:
            return tuple(map(restored, wanted, result))
        if result is None:
            return None
        source = options["output"] if wanted.position is None else operands[wanted.position]
        return conversion.restored(result, conversion.mask_of(source), source)

    return restored(gradients.wanted, results)

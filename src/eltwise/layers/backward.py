"""The backward pass, planned once for each kind of arguments that a build meets."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from eltwise.arrays.places import place_of
from eltwise.calls.gradients import Needs, gradients_of
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.layers.build import Build
from eltwise.layers.kinds import is_tensor, moved, unrecorded
from eltwise.layers.memory import Buffer
from eltwise.layers.wiring import as_tuple
from eltwise.locking import COMPILE_LOCK
from eltwise.ops.arithmetic import positive
from eltwise.plan.layout import Layout, dense


def _wanted_names(build: Build, wrt: Any) -> tuple[str, ...]:
    known = (*build.inputs, *build.parameters)
    names = known if wrt is None else as_tuple(wrt)
    for position, name in enumerate(names):
        if name not in known or name in names[:position]:
            raise ArgumentError(
                f"{build.op.__name__}: `wrt` holds {name!r}. Choose among {list(known)}, once each."
            )
    return names


def needs_of(build: Build, wrt: Any) -> Needs:
    """Inputs that differ from the result in shape or type are needed for that alone."""
    if not build.is_uniform:
        return "inputs"
    with COMPILE_LOCK:
        names = _in_op(build, _wanted_names(build, wrt))
        return gradients_of(build.op.formula, build.request(), names).needs()


class BackwardPass:
    """Computes the wanted gradients, keeps the parameters', and returns those that were named."""

    def __init__(
        self, build: Build, inputs: Sequence[Any], wrt: Any, grad: Any, output: Any, out: Any
    ) -> None:
        self._op, self._name = build.op, build.op.__name__
        names = _wanted_names(build, wrt)
        build.check_devices(grad=grad, output=output, out=out)
        self._count = len(build.inputs)
        self._lacks_inputs = bool(self._count) and not inputs
        if self._lacks_inputs:
            self._check_suffices(needs_of(build, wrt), output)
            inputs = self._stand_ins(grad, output)
        layouts = dict(zip(build.inputs, build.admit(inputs), strict=True))
        self._place, self._accumulating = build.place, build.accumulating
        self._wrt = _in_op(build, names)
        self._returned = names[: self._count] if wrt is None else names
        self._arrays = list(build.parameters.values())
        self._parameters = [
            (position, parameter)
            for position, parameter in enumerate(map(build.parameters.get, names))
            if parameter and parameter.layout.dtype.is_float
        ]
        own = {n: p for n, p in build.parameters.items() if place_of(p.array) == self._place}
        layouts |= {name: parameter.layout for name, parameter in own.items()}
        self._is_mixed = len(own) < len(build.parameters)  # NumPy beside PyTorch
        self._has_tensors = any(map(is_tensor, (*inputs, *(item.array for item in self._arrays))))
        self._rooms: dict[int, tuple[Buffer, Layout]] = {}
        for position, name in enumerate(names):
            like = layouts.get(name)
            if like and like.dtype.is_float and all(map(self._place.is_array, inputs)):
                layout = dense(like.shape, like.dtype, [like])
                if buffer := build.buffer(name, layout, exactly=self._has_tensors):
                    self._rooms[position] = buffer, layout
        self._is_bare = not (self._lacks_inputs or self._arrays or self._rooms or self._has_tensors)

    def _check_suffices(self, needs: Needs, output: Any) -> None:
        if needs == "inputs" or (needs == "output" and output is None):
            wanted = "the inputs" if needs == "inputs" else "the inputs, or `output`"
            raise ArgumentError(f"{self._name}: this backward needs {wanted}.")

    def _stand_ins(self, grad: Any, output: Any) -> tuple[Any, ...]:
        """Arrays that give the gradients their shape and type, and are not read."""
        models = as_tuple(grad if output is None else output)
        if any(item is None or isinstance(item, Real) for item in models):
            raise ArgumentError(
                f"{self._name}: without the inputs, backward needs an array for each result in "
                f"`{'grad' if output is None else 'output'}`."
            )
        return models[:1] * self._count

    def run(
        self, inputs: Sequence[Any], grad: Any, output: Any, out: Any, accumulate: Any
    ) -> tuple[Any, ...]:
        if self._is_bare and out is None and accumulate is None:
            return self._op.backward(*inputs, grad=grad, wrt=self._wrt, output=output)
        if self._lacks_inputs:
            inputs = self._stand_ins(grad, output)
        arrays = [*inputs]
        for item in self._arrays:
            arrays.append(moved(item.array, self._place) if self._is_mixed else item.array)
        run = self._with_state if accumulate is None else self._in_turn
        if self._has_tensors:
            return unrecorded(run, arrays, grad, output, out, accumulate)  # type: ignore[no-any-return]
        return run(arrays, grad, output, out, accumulate)

    def _in_turn(self, *arguments: Any) -> tuple[Any, ...]:
        with self._accumulating:
            return self._with_state(*arguments)

    def _with_state(
        self, arrays: Sequence[Any], grad: Any, output: Any, out: Any, accumulate: Any
    ) -> tuple[Any, ...]:
        given = [None] * len(self._wrt) if out is None else self._padded("out", out, None)
        outs = given.copy()
        factors = None if accumulate is None else self._factors(accumulate, given)
        for position, (buffer, layout) in self._rooms.items():
            if given[position] is None:
                outs[position] = buffer.take(layout, arrays)
        reserved = outs.copy()
        if factors:
            for position, parameter in self._parameters:
                if factors[position] and given[position] is None:  # a copy, as someone may hold it
                    earlier = moved(parameter.gradient, self._place)
                    outs[position] = positive(earlier, out=outs[position])
        found = self._op.backward(
            *arrays, grad=grad, wrt=self._wrt, out=tuple(outs), accumulate=factors, output=output
        )
        for position, parameter in self._parameters:
            if given[position] is None:
                holder = None if reserved[position] is None else self._rooms[position][0]
                gradient = found[position]
                if self._is_mixed:
                    gradient = moved(gradient, place_of(parameter.array))
                parameter.keep(gradient, holder)
        return found[: len(self._returned)]

    def _padded(self, option: str, value: Any, filler: Any) -> list[Any]:
        entries = as_tuple(value)
        if len(entries) != len(self._returned):
            raise ArgumentError(
                f"{self._name}: `{option}` must have one entry for each of "
                f"{list(self._returned)}; it has {len(entries)}."
            )
        return [*entries, *[filler] * (len(self._wrt) - len(entries))]

    def _factors(self, accumulate: Any, outs: Sequence[Any]) -> tuple[float, ...] | None:
        """One number stands for every gradient that has something to be added to."""
        if not all(isinstance(item, Real) for item in as_tuple(accumulate)):
            raise ArgumentTypeError(
                f"{self._name}: `accumulate` must be a number, or one for each gradient."
            )
        can_add = [item is not None for item in outs]
        for position, _ in self._parameters:
            can_add[position] = True
        if isinstance(accumulate, Real):
            factors = [accumulate if can or not any(can_add) else 0 for can in can_add]
        else:
            factors = self._padded("accumulate", accumulate, 0)
        for name, factor, can in zip(self._returned, factors, can_add, strict=False):
            if factor and not can:
                raise ArgumentError(
                    f"{self._name}: `accumulate` needs an array in `out` for `{name}`, to add to."
                )
        for position, parameter in self._parameters:
            if parameter.gradient is None and outs[position] is None:  # it stands for zeros
                factors[position] = 0
        return tuple(map(float, factors)) if any(factors) else None


def _in_op(build: Build, names: Sequence[str]) -> tuple[str, ...]:
    own = dict(zip((*build.inputs, *build.parameters), build.op.formula.positional, strict=True))
    return tuple(own[name] for name in names)

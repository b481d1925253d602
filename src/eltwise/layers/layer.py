"""`Layer`: an op with a name, settings and parameters."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from eltwise.arrays.ndarray import as_plain
from eltwise.errors import ArgumentError, ArgumentTypeError, TraceError
from eltwise.graph.dtypes import BOOL, FLOAT32, DType
from eltwise.graph.node import placeholders
from eltwise.graph.symbol import Symbol
from eltwise.graph.trace import Trace, trace
from eltwise.layers.component import Component
from eltwise.layers.definition import Device
from eltwise.layers.names import checked_inputs, checked_name
from eltwise.layers.parameters import Parameter, ties_among
from eltwise.layers.wiring import Applied, is_variadic, takes
from eltwise.locking import COMPILE_LOCK
from eltwise.op import Op


class Layer(Component):
    """One op. Each of its arguments is an input, a parameter, a setting, or left at its default.

    The inputs are by default the required arguments that are neither parameters nor settings. Name
    them to take an optional one too, as in `inputs=("x", "up")` for `swiglu`.
    """

    def __init__(
        self,
        name: str,
        op: Op,
        /,
        *,
        device: Device = None,
        parameters: Mapping[str, Any] | None = None,
        inputs: str | Sequence[str] | None = None,
        **settings: Any,
    ) -> None:
        checked_name(name)
        if not isinstance(op, Op):
            raise ArgumentTypeError(
                f"{name}: a layer takes an op, not a {type(op).__name__}. Make one with fuse."
            )
        if not isinstance(parameters, Mapping | None):
            raise ArgumentTypeError(f"{name}: `parameters` must map the op's arguments to arrays.")
        parameters = dict(parameters or {})
        if inputs is None:
            inputs = [key for key in op.formula.required if key not in settings | parameters]
        super().__init__(name, checked_inputs(name, inputs))
        self._op = op
        try:
            _check_roles(op, [*self.inputs, *parameters], list(settings))
            self._settings = {key: _plain(op, key, value) for key, value in settings.items()}
            self._uses = {key: Parameter(key, value) for key, value in parameters.items()}
            self._tie(ties_among(self._uses.values()))
            self._result_count = len(self._checked_trace().outputs)
        except (ArgumentError, ArgumentTypeError) as error:
            error.args = (f"{name}: {error}",)
            raise
        if device is not None:
            self.set_context(device)

    @property
    def op(self) -> Op:
        return self._op

    @property
    def settings(self) -> dict[str, Any]:
        """Those that were given. They are fixed."""
        return _Settings(self._settings)

    @property
    def bound_parameters(self) -> dict[str, Parameter]:
        """The parameters by the op's argument. Unlike in `parameters`, a tied one is repeated."""
        return dict(self._uses)

    @property
    def result_count(self) -> int:
        return self._result_count

    def _checked_trace(self) -> Trace:
        """Tracing is what finds a bad setting. Until a build, the inputs' types are a guess."""
        try:
            traced = self._trace(FLOAT32)
        except TraceError as error:
            try:
                traced = self._trace(BOOL)
            except TraceError:
                raise error from error.__cause__
        for lower, upper, complaint in traced.orders:
            if lower.attr > upper.attr:
                raise ArgumentError(complaint)
        return traced

    def _trace(self, guess: DType) -> Trace:
        types = dict.fromkeys(self.inputs, guess)
        for name, parameter in self._uses.items():
            types[name] = BOOL if parameter.layout.dtype is BOOL else FLOAT32
        leaves = dict(zip(placeholders(types.values()), types, strict=True))
        with COMPILE_LOCK:
            return trace(self.name, partial(self._formula(), *map(Symbol, leaves)), leaves)

    def _formula(self) -> Applied:
        return Applied(self.op, [*self.inputs, *self._uses], self._settings)

    def _applied_to(self, sources: Sequence[str]) -> str:
        is_in_order = self.inputs == tuple(self.op.formula.positional[: len(self.inputs)])
        pairs = zip(self.inputs, sources, strict=True)
        arguments = [
            *(sources if is_in_order else (f"{name}={source}" for name, source in pairs)),
            *(f"{n}=<{p.layout.dtype} {p.layout.shape}>" for n, p in self._uses.items()),
            *(f"{name}={value!r}" for name, value in self.settings.items()),
        ]
        return f"{self.op.__name__}({', '.join(arguments)})"


class _Settings(dict[str, Any]):
    """A change would not reach the kernels, so it is refused."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentTypeError("A layer's settings are fixed. Make a new layer for other ones.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _check_roles(op: Op, arrays: Sequence[str], settings: Sequence[str]) -> None:
    formula, names = op.formula, [*arrays, *settings]
    for position, name in enumerate(names):
        is_array = position < len(arrays)
        if name in names[:position]:
            raise ArgumentError(f"`{name}` is more than one of input, parameter and setting.")
        if is_array and name in formula.static:
            raise ArgumentTypeError(f"`{name}` is static, so give it as a setting.")
        is_extra = (is_array and is_variadic(op, name)) or takes(op, inspect.Parameter.VAR_KEYWORD)
        if name not in formula.named and not is_extra:
            raise ArgumentTypeError(f"there is no `{name}` in {formula}.")
    if missing := [name for name in formula.required if name not in names]:
        raise ArgumentTypeError(f"nothing is given for `{missing[0]}` in {formula}.")


def _plain(op: Op, name: str, value: Any) -> Any:
    """A setting as Python's own values, with tuples for lists, as JSON would bring it back."""
    if type(value) in (tuple, list):
        return tuple(_plain(op, name, item) for item in value)
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "shape"):
        raise ArgumentTypeError(f"the setting `{name}` is an array. Put it in `parameters`.")
    return value if name in op.formula.static else as_plain(value, name)

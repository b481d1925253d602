"""`Op`, and the ways to make one: `fuse`, `grad` and `parse`."""

import copy
import inspect
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeAlias, overload
from weakref import WeakValueDictionary

import numpy as np

from eltwise.calls.call import Operand, Request, operands_in
from eltwise.calls.dispatch import BACKWARD, FORWARD, Dispatcher
from eltwise.calls.explain import explain
from eltwise.calls.formula import Formula
from eltwise.calls.gradients import Needs, gradients_of
from eltwise.calls.numpy_route import NumPyRoute
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.derive import derivative
from eltwise.graph.dtypes import FLOAT32
from eltwise.graph.parse import TextFormula
from eltwise.graph.symbol import Symbol
from eltwise.graph.watch import Wrapper
from eltwise.locking import COMPILE_LOCK
from eltwise.pickling import reduce_op
from eltwise.plan.layout import dense
from eltwise.registry import is_dynamo_tracing, traced_as_one_call

# The built-in ops by name, which is all that a text formula may call. The catalogue fills it in.
CATALOGUE: dict[str, "Op"] = {}
_serials = itertools.count()
Parameters = ParamSpec("Parameters")


class Op(Wrapper):
    """A fused, differentiable element-wise operator. Make one with `fuse` or `parse`.

    Call it with the formula's arguments, and optionally `out=` (an array for each result, which
    may be one of the inputs) or `dtype=` (the results' type). Inside a formula, it is inlined.
    """

    # A host's graph can hold a label where it cannot hold an op.
    by_label: ClassVar["WeakValueDictionary[str, Op]"] = WeakValueDictionary()

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        static: Sequence[str] = (),
    ) -> None:
        self.formula = Formula(function, name, static)
        self.label = f"op{next(_serials)}"
        Op.by_label[self.label] = self
        self.__name__ = name
        self.__qualname__ = getattr(function, "__qualname__", name)
        self.__module__ = getattr(function, "__module__", None) or ""
        self.__doc__ = function.__doc__ if inspect.isroutine(function) else None
        self.__signature__ = self.formula.signature
        self._forward = Dispatcher(self.formula, FORWARD, NumPyRoute())
        self._backward = Dispatcher(self.formula, BACKWARD, NumPyRoute())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_tracing():
            return traced_as_one_call(self, "__call__", args, kwargs)
        return self._forward.call(args, kwargs)

    def backward(
        self,
        /,
        *args: Any,
        grad: Any,
        wrt: str | Sequence[str] | None = None,
        out: Any = None,
        accumulate: float | Sequence[float] | None = None,
        output: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The gradients for `grad`, the gradient at the result, in one pass.

        There is one entry for each argument passed by position (None for a number, a boolean array
        or an integer array), or else one for each name in `wrt`, where a number gets a 0-d
        gradient. Each has its argument's shape and type, summed over the axes that were broadcast.

        `out` gives the arrays to write to, and with `accumulate` (a number, or one for each) they
        become `accumulate * out + gradient`; 0 overwrites, even NaN. `output` is the forward
        result: where `needs` says "output", the inputs may then be left out.
        """
        if is_dynamo_tracing():
            kwargs.update(grad=grad, wrt=wrt, out=out, accumulate=accumulate, output=output)
            return traced_as_one_call(self, "backward", args, kwargs)  # type: ignore[no-any-return]
        if accumulate is not None and out is None and np.any(accumulate):
            raise ArgumentError(f"{self.__name__}: `accumulate` needs `out`, the arrays to add to.")
        options = (grad, wrt, out, accumulate, output, None)
        return self._backward.call(options + args, kwargs)  # type: ignore[no-any-return]

    def needs(self, /, *args: Any, wrt: str | Sequence[str] | None = None, **kwargs: Any) -> Needs:
        """What `backward` must be given besides `grad`: "nothing", the "output", or the "inputs".

        Takes the arguments of a call. Those left out stand for float32 arrays.
        """
        with self.formula.naming_errors(), COMPILE_LOCK:
            names = tuple(wrt) if isinstance(wrt, list) else wrt
            return gradients_of(self.formula, self._example(args, kwargs), names).needs()

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The formula, its gradients, what backward needs, the kernels and the bytes they move.

        Takes the arguments of a call. Those left out stand for float32 arrays.
        """
        with self.formula.naming_errors(), COMPILE_LOCK:
            return explain(self.formula, self._example(args, kwargs))

    def _example(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        formula = self.formula
        formula.refresh()
        request = self._forward.describe(args, kwargs)
        given = [item.layout for item in operands_in((request.args, request.kwargs)) if item.layout]
        stand_in = dense(given[0].shape if given else (5040,), FLOAT32)  # most splits divide it
        args, kwargs = request.args, dict(request.kwargs)
        for name in formula.required:
            if name in formula.positional[: len(args)] or name in kwargs or name in formula.static:
                continue
            if formula.positional[len(args) : len(args) + 1] == [name]:
                args += (Operand(stand_in),)
            else:
                kwargs[name] = Operand(stand_in)
        return request._replace(args=args, kwargs=kwargs)

    def wrapped(self) -> tuple[object, ...]:
        return (self.formula.function,)

    def __repr__(self) -> str:
        return f"<eltwise op {self.formula}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return reduce_op(self)

    def __getstate__(self) -> tuple[Any, ...]:
        formula = self.formula
        return formula.function, formula.name, formula.static

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Op.__init__(self, *state)

    def __copy__(self) -> "Op":
        return self  # like a function, an op has nothing that a copy could change

    def __deepcopy__(self, memo: dict[int, Any]) -> "Op":
        """An op made from an object's method belongs to the object's copy, as the method would."""
        if inspect.isfunction(self.formula.function):
            return self
        twin = memo[id(self)] = object.__new__(Op)
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __set_name__(self, owner: type, name: str) -> None:
        if self.formula.positional[:1] == ["self"]:
            raise ArgumentTypeError(
                f"{name}: fuse cannot decorate a method. Make it a static method, or write "
                f"self.fused = ew.fuse(self.{name}) in __init__."
            )


if TYPE_CHECKING:

    class _TypedOp(Op, Generic[Parameters]):
        # An editor shows the formula's own parameters. Their annotations describe traced values,
        # though, so a call with arrays, `out` or `dtype` falls through to the second form.
        @overload
        def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Any: ...
        @overload
        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    # A union, so that different ops can share a list or a variable. In quotes, because Jedi cannot
    # fill in a ParamSpec: it loses the trail here, and shows the formula itself.
    OpOf: TypeAlias = "_TypedOp[Parameters] | Op"


@overload
def fuse(
    function: Callable[Parameters, Any], /, *, static: str | Sequence[str] = ()
) -> "OpOf[Parameters]": ...
@overload
def fuse(
    *, static: str | Sequence[str] = ()
) -> "Callable[[Callable[Parameters, Any]], OpOf[Parameters]]": ...
def fuse(
    function: Callable[..., Any] | None = None, /, *, static: str | Sequence[str] = ()
) -> Op | Callable[[Callable[..., Any]], Op]:
    """Turn a formula into an op with one kernel for its value and one for its gradients.

    Arrays and numbers arrive at run time. Strings, booleans, None and the parameters named in
    `static` reach the formula as they are, and each value of theirs selects a variant.
    """
    if function is None:
        return partial(fuse, static=static)
    names = (static,) if isinstance(static, str) else tuple(static)
    if isinstance(function, Op):
        formula = function.formula
        return Op(formula.function, formula.name, (*formula.static, *names))
    return Op(function, getattr(function, "__name__", type(function).__name__), names)


def parse(text: str) -> Op:
    """The op for a formula such as `"silu(gate) * up"`. Its arguments are in order of appearance.

    The text may hold names, numbers, `pi`, `inf`, `nan`, operators, and calls of built-in ops, with
    commas between several results. It is never executed.
    """
    if not isinstance(text, str):
        raise ArgumentTypeError(f"parse takes a string, not a {type(text).__name__}.")
    return Op(_ParsedFormula(text), "formula")


def grad(op: Callable[..., Any], wrt: str | None = None) -> Op:
    """The op for the per-element derivative of `op` in the named argument (by default the first).

    It takes the same arguments, has the result's shape, and can itself be differentiated.
    """
    source = op if isinstance(op, Op) else fuse(op)
    formula = source.formula
    names = [name for name in formula.named if name not in formula.static]
    name = names[0] if wrt is None and names else wrt
    if name is None or name not in names:
        raise ArgumentError(f"grad: {formula.name} has no argument {wrt!r}. Choose among {names}.")
    return Op(_Derivative(source, name), f"grad({formula.name}, {name})", formula.static)


class _ParsedFormula(TextFormula):
    def __init__(self, text: str) -> None:
        super().__init__(text, CATALOGUE)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ParsedFormula, (self.text,)


class _Derivative(Wrapper):
    def __init__(self, op: Op, name: str) -> None:
        self._op = op
        self._name = name
        self.__signature__ = op.__signature__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound = self._op.formula.bind(args, kwargs)
        point = bound.arguments[self._name]
        if not isinstance(point, Symbol):
            raise ArgumentTypeError(
                f"`{self._name}` must be an array or a number to have a derivative."
            )

        def at(variable: Symbol) -> Any:
            bound.arguments[self._name] = variable
            return self._op.formula.inline(bound.args, bound.kwargs)

        return derivative(at, point)

    def wrapped(self) -> tuple[object, ...]:
        return (self._op,)

"""`Symbol`: the value that a formula computes with. Its operators record nodes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from eltwise import registry
from eltwise.errors import TraceError
from eltwise.graph.dtypes import BOOL, NUMBER, DType, promote, stored_type
from eltwise.graph.node import Node, constant, leaves, node
from eltwise.graph.simplify import simplified

# What `np.<name>` means on a traced value. The catalogue fills this in.
NUMPY_NAMES: dict[str, Callable[..., Any]] = {}
# Each is told of a value whose type is being read.
TYPE_WATCHERS: list[Callable[[Node], None]] = []
_ON_BOOLEANS = {"add": "or", "mul": "and"}  # as in NumPy and PyTorch


class UntraceableError(TraceError):
    """Raised where it happens; the tracer then adds the formula, the line and the arguments."""

    def __init__(self, action: str, remedy: str, value: Node | None = None) -> None:
        super().__init__(f"A formula {action}. {remedy}")
        self.action = action
        self.remedy = remedy
        self.value = value


def as_node(value: object) -> Node:
    if isinstance(value, Symbol):
        for check in registry.USE_CHECKS:
            check()
        return value.node
    if isinstance(value, bool | np.bool_):
        return constant(bool(value), BOOL)
    if isinstance(value, Real):
        return constant(float(value))
    registry.load_hosts()
    for kind, number_in in registry.CONSTANTS:
        if isinstance(value, kind) and (number := number_in(value)) is not None:
            return constant(number)
    if hasattr(value, "shape") or isinstance(value, list):
        raise UntraceableError(
            "uses an array that is not one of its arguments",
            "Its contents could change unseen. Add a parameter and pass the array in.",
        )
    raise UntraceableError(
        f"uses a {type(value).__name__} as a value", "A value is an array or a real number."
    )


def convert(value: Value, dtype: DType) -> Symbol:
    """The same value under another type. Unlike `cast`, it need not round to a 16-bit type."""
    return Symbol(_converted(as_node(value), dtype))


def _converted(item: Node, dtype: DType) -> Node:
    if dtype.kind in ("int", "uint") and item.op == "constant":
        return constant(item.attr, dtype)
    return simplified("convert", (item,), dtype)


def _operand(value: object, dtype: DType) -> Node:
    # Bit patterns are wider than a float's 53 bits.
    if type(value) is int and not dtype.is_float:
        return constant(value, dtype)
    return _converted(as_node(value), dtype)


def as_number(value: Symbol) -> Symbol:
    """An array that counts as a number: it widens nothing, and its own terms are float64."""
    return Symbol(node("as_number", (value.node,), NUMBER))


def cast(value: Value, dtype: DType) -> Symbol:
    """The value rounded to a float type."""
    item = as_node(value)
    stored = item.op in ("array", "cast") and item.dtype is dtype
    return Symbol(item if stored else simplified("cast", (item,), dtype))


def _common_type(*operands: object) -> DType:
    return promote(*(operand.dtype for operand in operands if isinstance(operand, Symbol)))


def apply(op: str, *operands: Value, attr: Hashable = None) -> Symbol:
    """Record an operation whose operands and result share their promoted type."""
    if op in _ON_BOOLEANS and all(isinstance(x, Symbol) and x.dtype is BOOL for x in operands):
        return _bitwise(_ON_BOOLEANS[op], *operands)
    dtype = _common_type(*operands)
    args = tuple(_operand(operand, dtype) for operand in operands)
    return Symbol(simplified(op, args, dtype, attr))


def rounded_like(value: Value, other: Value) -> Value:
    """A number rounded to the type of the array that it meets; anything else as it is."""
    item, dtype = as_node(value), as_node(other).dtype
    if item.dtype is NUMBER and not item.varies and dtype.is_float and dtype is not NUMBER:
        return cast(value, dtype)
    return value


def compare(op: str, a: Value, b: Value) -> Symbol:
    dtype = _common_type(a, b)
    args = (_operand(rounded_like(a, b), dtype), _operand(rounded_like(b, a), dtype))
    return Symbol(simplified(op, args, BOOL))


def truth(value: Value) -> Symbol:
    """The value as a condition: true unless it is zero."""
    item = as_node(value)
    return Symbol(item) if item.dtype is BOOL else compare("ne", value, 0)


def where(condition: Value, if_true: Value, if_false: Value) -> Symbol:
    both_boolean = as_node(if_true).dtype is BOOL and as_node(if_false).dtype is BOOL
    dtype = BOOL if both_boolean else _common_type(if_true, if_false)
    args = (truth(condition).node, _operand(if_true, dtype), _operand(if_false, dtype))
    return Symbol(simplified("where", args, dtype))


def _bitwise(op: str, *operands: Value) -> Symbol:
    args = tuple(map(as_node, operands))
    if all(arg.dtype is BOOL for arg in args):
        return Symbol(simplified(op, args, BOOL))
    if op != "not" and not _common_type(*operands).is_float:
        return apply(op, *operands)
    raise UntraceableError(
        "uses &, |, ^ or ~ on something that is not a condition",
        "They bind tighter than comparisons, so write (x > 0) & (x < 1).",
    )


def _operator(function: Callable[..., Symbol], op: str) -> tuple[Binary, Binary]:
    return (lambda a, b: function(op, a, b)), (lambda a, b: function(op, b, a))


def _no_kernel(name: str) -> UntraceableError:
    return UntraceableError(
        f"calls {name}, which has no element-wise kernel",
        "Write it with eltwise's functions, or compute it outside and pass the result in.",
    )


def _in_place(operation: Binary) -> Binary:
    return lambda a, b: a.update(operation(a, b))


def _call_numpy(name: str, *args: object, **kwargs: object) -> Symbol:
    if name not in NUMPY_NAMES:
        raise _no_kernel(f"np.{name}")
    result: Symbol = NUMPY_NAMES[name](*args, **kwargs)
    return result


Binary: TypeAlias = "Callable[[Symbol, Value], Symbol]"


class Symbol:
    """Stands for every element of an array at once, or for a number that arrives with each call."""

    __slots__ = ("_aliases", "node")

    def __init__(self, node: Node) -> None:
        self.node = node
        self._aliases: tuple[Symbol, ...] = ()

    @property
    def dtype(self) -> DType:
        for watcher in TYPE_WATCHERS:
            watcher(self.node)
        return self.node.dtype

    @property
    def is_array(self) -> bool:
        """False for a number, and for what follows from numbers alone."""
        return self.node.varies or bool(leaves([self.node], "array"))

    def __repr__(self) -> str:
        return f"<traced {self.dtype}>"

    __add__, __radd__ = _operator(apply, "add")
    __sub__, __rsub__ = _operator(apply, "sub")
    __mul__, __rmul__ = _operator(apply, "mul")
    __truediv__, __rtruediv__ = _operator(apply, "div")
    __pow__, __rpow__ = _operator(_call_numpy, "power")
    __mod__, __rmod__ = _operator(_call_numpy, "remainder")
    __floordiv__, __rfloordiv__ = _operator(_call_numpy, "floor_divide")
    __and__, __rand__ = _operator(_bitwise, "and")
    __or__, __ror__ = _operator(_bitwise, "or")
    __xor__, __rxor__ = _operator(_bitwise, "xor")
    __lt__, __gt__ = _operator(compare, "lt")
    __le__, __ge__ = _operator(compare, "le")

    def update(self, result: Symbol) -> Symbol:
        """An operation in place. Other names for this array see it; its views become unusable."""
        if not self.is_array:  # numbers are immutable
            return result
        is_stored_float = self.dtype.is_float and self.dtype is not NUMBER
        self.node = (convert(result, self.dtype) if is_stored_float else result).node
        for alias in self._aliases:
            with suppress(AttributeError):
                del alias.node
        return self

    def views(self, values: Sequence[Symbol]) -> tuple[Symbol, ...]:
        """Note that these values, which do not overlap, would share this one's memory."""
        overlapping = (self, *self._aliases)
        for value in values:
            value._aliases = overlapping
        for other in overlapping:
            other._aliases += tuple(values)
        return tuple(values)

    def copy(self) -> Symbol:
        return Symbol(self.node)

    __iadd__, __isub__ = _in_place(__add__), _in_place(__sub__)
    __imul__, __itruediv__ = _in_place(__mul__), _in_place(__truediv__)
    __ipow__, __imod__, __ifloordiv__ = map(_in_place, (__pow__, __mod__, __floordiv__))
    __iand__, __ior__, __ixor__ = map(_in_place, (__and__, __or__, __xor__))

    def __eq__(self, other: Value) -> Symbol:  # type: ignore[override]
        return compare("eq", self, other)

    def __ne__(self, other: Value) -> Symbol:  # type: ignore[override]
        return compare("ne", self, other)

    def __neg__(self) -> Symbol:
        return apply("neg", self)

    __pos__ = copy

    def __abs__(self) -> Symbol:
        return apply("abs", self)

    def __invert__(self) -> Symbol:
        return _bitwise("not", self)

    def astype(self, dtype: Any, *, copy: bool = True) -> Symbol:
        """Round to a float type, or test against zero for `bool`."""
        target = stored_type(dtype)
        if target is BOOL:
            return truth(self)
        if target is None or not target.is_float:
            raise UntraceableError(
                f"casts to {dtype!r}", "Cast to a float type or bool; trunc(x) drops a fraction."
            )
        return convert(self, target) if target is NUMBER else cast(self, target)

    def clip(self, min: Value | None = None, max: Value | None = None) -> Symbol:
        return _call_numpy("clip", self, min, max)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Symbol:
        if method != "__call__" or kwargs:
            spelling = ", ".join(f"{name}=" for name in kwargs) or f".{method}"
            raise UntraceableError(
                f"calls np.{ufunc.__name__} with {spelling}",
                "Only plain element-wise calls trace: use their result, np.where and astype.",
            )
        return _call_numpy(ufunc.__name__, *args)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Symbol:
        return _call_numpy(function.__name__, *args, **kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        registry.load_hosts()
        if function not in registry.SPELLINGS:
            raise _no_kernel(getattr(function, "__name__", repr(function)))
        return registry.SPELLINGS[function](*args, **kwargs or {})

    def _refuse(self, action: str, remedy: str) -> NoReturn:
        if not self.is_array:
            remedy += " If this number selects the formula, name it in fuse(static=...)."
        raise UntraceableError(action, remedy, self.node)

    def __bool__(self) -> NoReturn:
        self._refuse(
            "uses `if`, `and`, `or`, `not`, `max()` or `min()` on a traced value",
            "An op is traced once for all elements, so Python cannot choose a branch. "
            "Write ew.where(x > 0, a, b), &, |, ~, ew.maximum or ew.minimum.",
        )

    def __float__(self, *_: object) -> NoReturn:
        self._refuse(
            "needs a Python number (as math.*, float() and range() do) but has a traced value",
            "Use eltwise's or NumPy's function, such as ew.exp for math.exp.",
        )

    __int__ = __index__ = __complex__ = __round__ = __trunc__ = __hash__ = __float__

    def __getitem__(self, *_: object, **__: object) -> NoReturn:
        self._refuse(
            "indexes, measures, converts or writes into a traced value",
            "A formula sees one element at a time. Use ew.split for pieces of the last axis and "
            "ew.where for masks, or slice the array before the call.",
        )

    __setitem__ = __iter__ = __len__ = __array__ = __getitem__

    if not TYPE_CHECKING:  # or every misspelt attribute would type-check

        def __getattr__(self, name: str) -> Any:
            """A method of a host's arrays, such as `x.sigmoid()`."""
            if name == "node":
                raise UntraceableError(
                    "uses a value after a view of it, or its base, was changed in place",
                    "Write y = y + 1 in place of y += 1.",
                )
            registry.load_hosts()
            if name in registry.SPELLINGS:
                return partial(registry.SPELLINGS[name], self)
            raise _MissingAttributeError(
                f"reads .{name} of a traced value",
                "A formula sees one element at a time. Compute that outside and pass it in.",
                self.node,
            )


Value: TypeAlias = Symbol | float


class _MissingAttributeError(UntraceableError, AttributeError):
    """Also an AttributeError, so that `hasattr` keeps working."""

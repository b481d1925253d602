"""What expansions are written with: bits, polynomials, exact sums, and loops for rare cases."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from eltwise.graph.dtypes import UINT, DType
from eltwise.graph.node import Node, node
from eltwise.graph.simplify import simplified
from eltwise.graph.symbol import Symbol, Value, apply, convert

Expansion = TypeVar("Expansion", bound=Callable[..., Symbol])
Item = TypeVar("Item")
Table = Mapping[int, Sequence[float]]  # coefficients, by the bits of the type

_LONG = 11  # coefficients

EXPANSIONS: dict[str, Callable[..., Symbol]] = {}


# The operations of the device that the expansions in progress are for.
NATIVE: ContextVar[frozenset[str]] = ContextVar("native", default=frozenset())


def offers(op: str) -> bool:
    return op in NATIVE.get()


def expands(op: str) -> Callable[[Expansion], Expansion]:
    def register(function: Expansion) -> Expansion:
        EXPANSIONS[op] = function
        return function

    return register


def for_type(x: Symbol, single: Item, double: Item) -> Item:
    return single if x.dtype.bits == 32 else double


def muladd(a: Value, b: Value, c: Value) -> Symbol:
    """`a * b + c`, fused where that is free. Use `fma` where the single rounding matters."""
    return apply("muladd", a, b, c)


def horner(x: Symbol, coefficients: Sequence[Value]) -> Symbol:
    total = convert(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = muladd(total, x, coefficient)
    return total


def polynomial(x: Symbol, table: Table) -> Symbol:
    """A long one runs as two chains, of the odd and even powers, to halve the wait for it."""
    coefficients = table[x.dtype.bits]
    # The two chains cancel, which unfused steps would leave too little margin for.
    if len(coefficients) < _LONG or not offers("fma"):
        return horner(x, coefficients)
    even, odd = (horner(series_square(x), coefficients[first::2]) for first in (1, 2))
    return horner(x, (coefficients[0], even, odd))


def rational(x: Symbol, numerator: Table, denominator: Table) -> Symbol:
    return polynomial(x, numerator) / polynomial(x, denominator)


def series_square(x: Symbol) -> Symbol:
    """x², plus an amount too small for a series to notice, which keeps it from being subnormal."""
    return muladd(x, x, x.dtype.eps**3)


def odd_series(x: Symbol, square: Symbol, table: Table) -> Symbol:
    """x + x z P(z), where z is the square."""
    return muladd(square * polynomial(square, table), x, x)


def two_sum(a: Symbol, b: Symbol) -> tuple[Symbol, Symbol]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def ordered_two_sum(larger: Symbol, smaller: Symbol) -> tuple[Symbol, Symbol]:
    """`two_sum` when the order of the magnitudes is known, or the first is zero."""
    total = larger + smaller
    return total, smaller - (total - larger)


def reinterpret(x: Symbol, dtype: DType) -> Symbol:
    return Symbol(simplified("bitcast", (x.node,), dtype))


def bits(x: Symbol) -> Symbol:
    return reinterpret(x, UINT[x.dtype.bits])


def shift_left(x: Symbol, count: Value) -> Symbol:
    return apply("shl", x, count)


def shift_right(x: Symbol, count: Value) -> Symbol:
    return apply("shr", x, count)


def fraction_bits(dtype: DType) -> int:
    return dtype.precision - 1


def sign_bit(dtype: DType) -> int:
    return 1 << (dtype.bits - 1)


def exponent_mask(dtype: DType) -> int:
    return sign_bit(dtype) - (1 << fraction_bits(dtype))


def flip_sign(x: Symbol, top_bit: Symbol) -> Symbol:
    """x, negated where the top bit of an integer of its size is set."""
    return reinterpret(bits(x) ^ (top_bit & sign_bit(x.dtype)), x.dtype)


def rounding_shift(dtype: DType) -> float:
    """Adding this rounds a moderate number to an integer, which is then the sum's low bits."""
    return 1.5 / dtype.eps


def instruction(op: str, x: Symbol, dtype: DType | None = None) -> Symbol:
    """An operation that exists only where the device `offers` it."""
    return Symbol(node(op, (x.node,), dtype or x.dtype))


def lookup(table: tuple[int, ...], index: Symbol) -> Symbol:
    return Symbol(node("lookup", (index.node,), index.dtype, table))


class Routine(NamedTuple):
    """A loop over "state" nodes: while the condition holds for an element, it takes a step."""

    condition: Node
    step: tuple[Node, ...]


def repeat_while(
    condition: Callable[..., Symbol], step: Callable[..., Sequence[Symbol]], *state: Symbol
) -> list[Symbol]:
    """The state after stepping for as long as the condition holds.

    For rare inputs: where no element of a vector needs it, it costs only the test.
    """
    inner = [Symbol(node("state", (), item.dtype, index)) for index, item in enumerate(state)]
    routine = Routine(condition(*inner).node, tuple(item.node for item in step(*inner)))
    args = (condition(*state).node, *(item.node for item in state))
    loop = node("repeat", args, state[0].dtype, routine)
    return [Symbol(node("pick", (loop,), item.dtype, index)) for index, item in enumerate(state)]

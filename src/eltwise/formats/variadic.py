"""Ops for the operators of other systems that take any number of inputs.

Only arrays can go to a layer's `*args`, so operands that are numbers go in a setting.
"""

from functools import reduce

from eltwise.graph.primitives import as_float
from eltwise.graph.symbol import Symbol, Value
from eltwise.op import fuse
from eltwise.ops import arithmetic


def input_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(count))


def summed(*terms: Value) -> Symbol:
    return reduce(Symbol.__add__, map(as_float, terms))


@fuse
def total(*terms: Value, numbers: tuple[Symbol, ...] = ()) -> Symbol:
    return summed(*terms, *numbers)


@fuse
def mean(*terms: Value, numbers: tuple[Symbol, ...] = ()) -> Symbol:
    return summed(*terms, *numbers) / (len(terms) + len(numbers))


@fuse
def product(*factors: Value) -> Symbol:
    return reduce(Symbol.__mul__, map(as_float, factors))


@fuse
def largest(*values: Value, numbers: tuple[Symbol, ...] = ()) -> Value:
    return reduce(arithmetic.maximum, values + numbers)


@fuse
def smallest(*values: Value, numbers: tuple[Symbol, ...] = ()) -> Value:
    return reduce(arithmetic.minimum, values + numbers)

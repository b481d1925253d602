"""Graphs as JSON values, for files and for hosts that must name one inside their own.

A `Recipe` leaves out whatever promotion would insert, and is followed through the functions that
tracing uses. So it fits arguments of other types, and it cannot build a graph that is ill-typed.
Archives hold recipes (docs/archive.md): an operation may be added here, but never changed.
"""

import itertools
import json
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from eltwise.errors import ParseError, TraceError
from eltwise.graph import symbol
from eltwise.graph.dtypes import BOOL, NUMBER, STORED, DType
from eltwise.graph.node import Node, Part, View, array, constant, node, number, topological
from eltwise.graph.primitives import (
    PRIMITIVES,
    integer_power,
    nextafter,
    per_channel,
    shaped_like,
    with_slopes,
)
from eltwise.graph.symbol import Symbol

# An operation, the positions of its operands, and what else it needs, such as a constant's value.
Row = tuple[str, tuple[int, ...], Any]

_FLOATS = {name: dtype for name, dtype in STORED.items() if dtype.is_float}
_TYPES = _FLOATS | {"bool": BOOL, "number": NUMBER}
_NOT_FINITE = ("inf", "-inf", "nan")
_LARGEST_COUNT = 2**16  # of an exponent, an axis or a number of pieces


class Recipe(NamedTuple):
    """Positions count through the arguments, and then through the rows."""

    rows: tuple[Row, ...]
    results: tuple[int, ...]


def follow(recipe: Recipe, arguments: Sequence[Node]) -> tuple[Node, ...]:
    """The results for these arguments. Raises `ParseError` if the recipe is not well formed."""
    values = list(arguments)

    def at(positions: Sequence[int]) -> list[Node]:
        if not all(0 <= position < len(values) for position in positions):
            raise ParseError("it refers to a value that does not come before it")
        return [values[position] for position in positions]

    for op, operands, detail in recipe.rows:
        try:
            values.append(_built(op, at(operands), detail))
        except ParseError as error:
            raise ParseError(f"value {len(values)} ({op[:40]!r}): {error}.") from None
    if not recipe.results or not all(0 <= result < len(values) for result in recipe.results):
        raise ParseError("it needs one or more results, each among its values.")
    return tuple(at(recipe.results))


def recipe_of(roots: Sequence[Node], arguments: Sequence[Node]) -> Recipe:
    """Every array and number under the roots must be, or lie under, one of the arguments."""
    positions = {argument: position for position, argument in enumerate(arguments)}
    written = cache(partial(_written, frozenset(arguments)))
    rows: list[Row] = []
    for item in topological(roots, lambda item: () if item in positions else written(item)[1]):
        if item not in positions:
            op, operands, detail = written(item)
            positions[item] = len(arguments) + len(rows)
            rows.append((op, tuple(positions[operand] for operand in operands), detail))
    return Recipe(tuple(rows), tuple(positions[root] for root in roots))


def dumps(roots: Sequence[Node]) -> str:
    """Text for a graph on whole arrays, the types of its arguments included."""
    leaves = [item for item in topological(roots) if item.op in ("array", "number")]
    slots = [(item.attr.slot if item.varies else item.attr, item.dtype.name) for item in leaves]
    return json.dumps([slots, *recipe_of(roots, leaves)], separators=(",", ":"))


def loads(text: str) -> tuple[Node, ...]:
    slots, rows, results = json.loads(text)
    leaves = [number(i) if name == "number" else array(View(i), STORED[name]) for i, name in slots]
    return follow(Recipe(rows, results), leaves)


def operand_count(primitive: str) -> int:
    """Its rule takes the operands and the result. The rule for no slope serves unary ones."""
    return max(PRIMITIVES[primitive].partials.__code__.co_argcount - 1, 1)


def _written(arguments: frozenset[Node], item: Node) -> tuple[str, tuple[Node, ...], Any]:
    """The row for a node, with the barest operands from which it comes out the same."""
    if item.op == "constant":
        if item.dtype is BOOL:
            return "constant", (), bool(item.attr)
        if item.dtype is not NUMBER:
            return "convert", (constant(item.attr),), item.dtype.name
        return "constant", (), item.attr if math.isfinite(item.attr) else str(item.attr)
    if item.op in ("convert", "cast"):
        return item.op, item.args, item.dtype.name
    detail = {"part": item.attr, "integer_power": item.attr}.get(item.op)
    if item.op in PRIMITIVES or item.op in _COMPARISONS:
        for operands in itertools.product(*(_forms(arg, arguments) for arg in item.args)):
            if operands == item.args or _built(item.op, operands, detail) is item:
                return item.op, operands, detail
    return item.op, item.args, detail


def _forms(item: Node, arguments: frozenset[Node]) -> list[Node]:
    """What promotion could have made this operand from, barest first."""
    if item in arguments or not item.dtype.is_float:
        return [item]
    if item.op == "constant":
        return [constant(item.attr), item]
    if item.op == "where" and all(branch.op == "constant" for branch in item.args[1:]):
        branches = (constant(branch.attr) for branch in item.args[1:])
        return [node("where", (item.args[0], *branches), NUMBER), item]
    if item.op in ("convert", "cast"):
        inner = item.args[0]
        is_rounded = item.op == "convert" and inner.op == "cast" and inner not in arguments
        return [*(inner.args if is_rounded else ()), inner, item]
    return [item]


def _built(op: str, operands: Sequence[Node], detail: Any) -> Node:
    values = [Symbol(operand) for operand in operands]
    if op == "with_slopes" and len(values) % 2 and detail is None:
        return with_slopes(values[0], *zip(values[1::2], values[2::2], strict=True)).node
    if op == "shaped_like" and values and detail is None:
        return shaped_like(*values).node
    if op in _DETAILED:
        count, build = _DETAILED[op]
        build = partial(build, detail)
    elif op in _PLAIN:
        count, build = _PLAIN[op]
    elif op in PRIMITIVES:
        count, build = operand_count(op), PRIMITIVES[op]
    else:
        raise ParseError("there is no such operation, or it comes from a later release")
    if len(values) != count:
        raise ParseError(f"it has {len(values)} operands, and takes {count}")
    if detail is not None and op not in _DETAILED:
        raise ParseError("it takes nothing but operands")
    try:
        return build(*values).node
    except TraceError:
        raise ParseError("its operands must be conditions") from None


def _constant(value: Any) -> Symbol:
    if type(value) is bool:
        return Symbol(constant(value, BOOL))
    if type(value) is float or value in _NOT_FINITE or (type(value) is int and abs(value) < 2**63):
        return Symbol(constant(float(value)))
    raise ParseError("it needs a number, a boolean, 'inf', '-inf' or 'nan'")


def _type_among(types: dict[str, DType], name: Any) -> DType:
    if not isinstance(name, str) or name not in types:
        raise ParseError(f"it needs one of the types {', '.join(types)}")
    return types[name]


def _whole(value: Any) -> int:
    if type(value) is not int or abs(value) > _LARGEST_COUNT:
        raise ParseError(f"it needs whole numbers up to {_LARGEST_COUNT:,}")
    return value


def _part(detail: Any, x: Symbol) -> Symbol:
    match detail:
        case [piece, parts, bool(interleaved), axis] if 0 <= _whole(piece) < _whole(parts):
            part = Part(piece, parts, interleaved, _whole(axis))
            return Symbol(node("part", (x.node,), x.dtype, part))
    raise ParseError("it needs [piece, pieces, interleaved, axis]")


_COMPARISONS = ("lt", "le", "eq", "ne")
_Builders = dict[str, tuple[int, Callable[..., Symbol]]]
_PLAIN: _Builders = {
    **{op: (2, partial(symbol.compare, op)) for op in _COMPARISONS},
    "and": (2, operator.and_),
    "or": (2, operator.or_),
    "xor": (2, operator.xor),
    "not": (1, operator.invert),
    "where": (3, symbol.where),
    "nextafter": (2, nextafter),
    "per_channel": (2, per_channel),
    "as_number": (1, symbol.as_number),
}
_DETAILED: _Builders = {
    "constant": (0, _constant),
    "convert": (1, lambda name, x: symbol.convert(x, _type_among(_TYPES, name))),
    "cast": (1, lambda name, x: symbol.cast(x, _type_among(_FLOATS, name))),
    "integer_power": (1, lambda exponent, x: integer_power(x, _whole(exponent))),
    "part": (1, _part),
}

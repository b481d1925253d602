"""Recognises a known formula inside a graph, so that a writer can use a format's own operator."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from eltwise.errors import EltwiseError
from eltwise.formats.graphs import filled, graph_of
from eltwise.graph.dtypes import DType
from eltwise.graph.node import Node, constant, number, placeholders, topological
from eltwise.graph.symbol import Symbol, convert
from eltwise.op import CATALOGUE

_STRUCTURAL = {
    "part": "a split",
    "per_channel": "a weight for each channel",
    "cast": "a change of type",
    "convert": "a change of type",
}


class Match(NamedTuple):
    operands: tuple[Node, ...]
    numbers: tuple[float, ...]


class Pattern(NamedTuple):
    """A formula of some arrays and then some numbers, with its result in the arrays' type."""

    formula: Callable[..., Any]
    arrays: int = 1
    numbers: int = 0

    def template(self, dtype: DType) -> Node:
        return _instance(self, dtype, tuple(map(number, range(self.numbers))))

    def match(self, item: Node) -> Match | None:
        """The arguments for which the formula is this very node, slopes included."""
        template = self.template(item.dtype)
        if template.op != item.op:
            return None
        found = _guess(template, item)
        places = placeholders([item.dtype] * self.arrays)
        if not all(place in found and found[place].dtype is item.dtype for place in places):
            return None
        # A factor of 1 leaves no trace in a graph.
        numbers = [found.get(number(slot), constant(1)).attr for slot in range(self.numbers)]
        instance = _instance(self, item.dtype, tuple(map(constant, numbers)))
        if filled([instance], {place: found[place] for place in places})[0] is not item:
            return None
        return Match(tuple(found[place] for place in places), tuple(numbers))


@lru_cache(maxsize=1024)
def _instance(pattern: Pattern, dtype: DType, numbers: tuple[Node, ...]) -> Node:
    arrays = placeholders([dtype] * pattern.arrays)
    (result,) = graph_of("pattern", pattern.formula, [*arrays, *numbers])
    return convert(Symbol(result), dtype).node


def _guess(template: Node, item: Node) -> dict[Node, Node]:
    """What stands in the place of each leaf. The place nearest the root was simplified least."""
    found: dict[Node, Node] = {}
    pairs = deque([(template, item)])
    while pairs:
        place, actual = pairs.popleft()
        if place in found:
            continue
        if place.op in ("convert", "cast") and actual.op == "constant":
            pairs.append((place.args[0], actual))
        elif place.op == "array" or (place.op, actual.op) == ("number", "constant"):
            found[place] = actual
        elif place.op == actual.op:
            found[place] = actual
            pairs.extend(zip(place.args, actual.args, strict=False))
    return found


@lru_cache(maxsize=1024)
def specificity(pattern: Pattern, dtype: DType) -> tuple[int, int]:
    """Greater for a pattern that must be tried before others which match parts of it."""
    steps = topological([pattern.template(dtype)])
    return sum(item.varies and item.op != "array" for item in steps), -pattern.arrays


def familiar_name(item: Node) -> str | None:
    """What a user would call this node, for a message."""
    if item.op in _STRUCTURAL:
        return _STRUCTURAL[item.op]
    patterns = [(name, Pattern(op, len(op.formula.required))) for name, op in CATALOGUE.items()]
    clamp = CATALOGUE["clamp"]
    patterns += [("clamp", Pattern(clamp, *counts)) for counts in ((1, 1), (1, 2), (2, 0), (3, 0))]
    patterns += [("clamp", Pattern(lambda x, c: clamp(x, max=c), 1, 1))]
    for name, pattern in patterns:
        with suppress(EltwiseError):  # one that needs a setting
            if pattern.match(item):
                return name
    return item.op if item.op in CATALOGUE else None

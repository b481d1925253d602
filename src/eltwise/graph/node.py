"""Interned graph nodes. Equal expressions are one object, so common subexpressions cost nothing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from eltwise.graph.dtypes import NUMBER, DType


class Part(NamedTuple):
    """One of `parts` equal pieces of an axis."""

    piece: int
    parts: int
    interleaved: bool
    axis: int  # in a `View`, always counted from the end

    def siblings(self) -> Path:
        """The steps that together cover the array, this one included."""
        return tuple(self._replace(piece=piece) for piece in range(self.parts))

    def __str__(self) -> str:
        return f".piece{self.piece}"


class NewAxes(NamedTuple):
    """Axes of length 1, added at the end."""

    added: int

    def siblings(self) -> Path:
        return (self,)

    def __str__(self) -> str:
        return f"[:{', None' * self.added}]"


Path = tuple[Part | NewAxes, ...]


class View(NamedTuple):
    """The array in one of a call's slots, or a piece of a piece of it."""

    slot: int
    path: Path = ()


class Node:
    """One operation. Never changed once made; build them with `node`."""

    __slots__ = ("__weakref__", "args", "attr", "dtype", "op", "varies")

    def __init__(self, op: str, args: tuple[Node, ...], dtype: DType, attr: Any) -> None:
        self.op = op
        self.args = args
        self.dtype = dtype
        self.attr = attr
        # False for what follows from numbers alone, and so is the same for every element.
        self.varies: bool = op == "array" or (op != "as_number" and any(arg.varies for arg in args))

    def is_constant(self, value: float) -> bool:
        return self.op == "constant" and bool(self.attr == value)


_interned: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def node(op: str, args: tuple[Node, ...], dtype: DType, attr: Hashable = None) -> Node:
    # By its digits, since 0.0 == -0.0 and nan != nan.
    key = (op, args, dtype, attr.hex() if isinstance(attr, float) else attr)
    found = _interned.get(key)
    if found is None:
        found = _interned[key] = Node(op, args, dtype, attr)
    return found


def constant(value: float, dtype: DType = NUMBER) -> Node:
    return node("constant", (), dtype, float(value) if dtype.is_float else int(value))


def array(view: View, dtype: DType) -> Node:
    """An element of an array argument, as stored."""
    return node("array", (), dtype, view)


def placeholders(dtypes: Iterable[DType]) -> tuple[Node, ...]:
    """Whole arrays of these types, in the first slots."""
    return tuple(array(View(slot), dtype) for slot, dtype in enumerate(dtypes))


def number(slot: int) -> Node:
    """A number that arrives with each call."""
    return node("number", (), NUMBER, slot)


def topological(
    roots: Iterable[Node], children: Callable[[Node], Sequence[Node]] = lambda item: item.args
) -> list[Node]:
    """Every node under the roots, each after its arguments. Formulas may be too deep to recurse."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack.extend((child, False) for child in reversed(children(item)))
    return order


def rewrite(
    roots: Sequence[Node], rule: Callable[[Node, tuple[Node, ...]], Node]
) -> tuple[Node, ...]:
    """Rebuild a graph from the leaves up. The rule gets each old node and its new arguments."""
    new: dict[Node, Node] = {}
    for old in topological(roots):
        new[old] = rule(old, tuple(new[arg] for arg in old.args))
    return tuple(new[root] for root in roots)


def with_args(old: Node, args: tuple[Node, ...]) -> Node:
    return old if args == old.args else node(old.op, args, old.dtype, old.attr)


def substitute(roots: Sequence[Node], replacements: dict[Node, Node]) -> tuple[Node, ...]:
    return rewrite(roots, lambda old, args: replacements.get(old) or with_args(old, args))


def leaves(roots: Iterable[Node], op: str) -> list[Node]:
    """The "array" or "number" nodes under the roots, in order of first use."""
    return [item for item in topological(roots) if item.op == op]


def fingerprint(roots: Sequence[Node]) -> str:
    """Text that is equal for equal graphs, in any process."""
    order = topological(roots)
    index = {item: position for position, item in enumerate(order)}
    lines = [(item.op, [index[arg] for arg in item.args], item.dtype, item.attr) for item in order]
    return repr((lines, [index[root] for root in roots]))

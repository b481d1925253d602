"""A graph on whole arrays as JSON text, for a host that must name it in one of its own graphs."""

import json
from collections.abc import Sequence
from typing import Any

from eltwise.errors import ParseError
from eltwise.graph.dtypes import NUMBER, STORED, DType
from eltwise.graph.node import Node, View, node, topological
from eltwise.graph.primitives import PRIMITIVES

_TYPES = STORED | {NUMBER.name: NUMBER}
_STRUCTURAL = ("array", "number", "constant", "with_slopes", "shaped_like")
_CONDITIONS = ("lt", "le", "eq", "ne", "and", "or", "xor", "not")


def dumps(roots: Sequence[Node]) -> str:
    order = topological(roots)
    index = {item: position for position, item in enumerate(order)}
    rows = [[n.op, [index[arg] for arg in n.args], n.dtype.name, _plain(n.attr)] for n in order]
    return json.dumps([rows, [index[root] for root in roots]], separators=(",", ":"))


def _plain(attr: Any) -> Any:
    return attr.slot if isinstance(attr, View) else attr.name if isinstance(attr, DType) else attr


def loads(text: str) -> tuple[Node, ...]:
    rows, roots = json.loads(text)
    nodes: list[Node] = []
    for op, args, dtype, attr in rows:
        if op not in (*PRIMITIVES, *_STRUCTURAL, *_CONDITIONS):
            raise ParseError(f"The graph holds {op!r}, which is not an operation.")
        attr = View(attr) if op == "array" else _TYPES[attr] if isinstance(attr, str) else attr
        nodes.append(node(op, tuple(nodes[arg] for arg in args), _TYPES[dtype], attr))
    return tuple(nodes[root] for root in roots)

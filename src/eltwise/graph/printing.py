"""Graphs as readable formulas."""

from collections import Counter
from collections.abc import Mapping

from eltwise.graph.dtypes import BOOL
from eltwise.graph.node import Node, topological

# Spelling and Python's precedence.
_INFIX = {
    "lt": ("<", 1),
    "le": ("<=", 1),
    "eq": ("==", 1),
    "ne": ("!=", 1),
    "or": ("|", 2),
    "xor": ("^", 3),
    "and": ("&", 4),
    "add": ("+", 5),
    "sub": ("-", 5),
    "mul": ("*", 6),
    "div": ("/", 6),
}
_PREFIX = {"neg": "-", "not": "~"}
_UNARY, _ATOM = 7, 8
_LONGEST_INLINED = 60


def formula_lines(results: Mapping[str, Node], slot_names: Mapping[int, str]) -> list[str]:
    """Assignments that compute the named results. Shared and long terms get a line of their own."""
    order = topological(results.values())
    uses = Counter(arg for item in order for arg in item.args)
    shown: dict[Node, tuple[str, int]] = {}
    lines: list[str] = []
    for item in order:
        text, _ = shown[item] = _expression(item, shown, slot_names)
        is_compound = any(mark in text for mark in " (")
        if is_compound and (uses[item] > 1 or (uses[item] and len(text) > _LONGEST_INLINED)):
            lines.append(f"t{len(lines)} = {text}")
            shown[item] = f"t{len(lines) - 1}", _ATOM
    return lines + [f"{name} = {shown[item][0]}" for name, item in results.items()]


def _expression(
    item: Node, shown: Mapping[Node, tuple[str, int]], slot_names: Mapping[int, str]
) -> tuple[str, int]:
    def operand(index: int, least: int) -> str:
        text, precedence = shown[item.args[index]]
        return text if precedence >= least else f"({text})"

    match item.op:
        case "constant":
            return (str(bool(item.attr)) if item.dtype is BOOL else f"{item.attr:.9g}"), _UNARY
        case "number":
            return slot_names[item.attr], _ATOM
        case "array":
            return slot_names[item.attr.slot] + "".join(map(str, item.attr.path)), _ATOM
        case "integer_power":
            return f"{operand(0, _ATOM)} ** {item.attr}", _UNARY
        case "convert" | "as_number":
            return shown[item.args[0]]
        case "cast":
            return f"{item.dtype}({operand(0, 0)})", _ATOM
        case op if op in _PREFIX:
            return _PREFIX[op] + operand(0, _UNARY), _UNARY
        case op if op in _INFIX:
            sign, precedence = _INFIX[op]
            left = operand(0, max(precedence, 2))
            return f"{left} {sign} {operand(1, precedence + 1)}", precedence
    return f"{item.op}({', '.join(shown[arg][0] for arg in item.args)})", _ATOM

"""From a formula's graph to one that holds only values, in the types that they are computed in."""

from collections.abc import Sequence

from eltwise.backends.lower import with_machine_types
from eltwise.formats.graphs import evaluated
from eltwise.formats.onnx.natives import builtins_for
from eltwise.graph.derive import values_only
from eltwise.graph.dtypes import BOOL, NUMBER, DType
from eltwise.graph.node import Node, rewrite, topological, with_args
from eltwise.graph.simplify import simplified
from eltwise.graph.symbol import Symbol


def lowered(roots: Sequence[Node], compute: DType) -> tuple[Node, ...]:
    return with_machine_types(_folded(values_only(_with_builtins(roots, compute))), compute)


def _with_builtins(roots: Sequence[Node], compute: DType) -> tuple[Node, ...]:
    new: dict[Node, Node] = {}
    for old in topological(roots):
        new[old] = with_args(old, tuple(new[arg] for arg in old.args))
        if not old.varies or old.dtype is NUMBER or not old.dtype.is_float:
            continue
        for pattern, spelling in builtins_for(compute).items():
            if found := pattern.match(old):
                result = spelling(*(Symbol(new[arg]) for arg in found.operands), *found.numbers)
                new[old] = new[old] if result is None else result.node
                break
    return tuple(new[root] for root in roots)


def _folded(roots: Sequence[Node]) -> tuple[Node, ...]:
    """With every term of numbers alone evaluated, and the choices that it settles made."""
    order = topological(roots)
    fixed: set[Node] = set()
    for item in order:
        if item.op != "array" and fixed.issuperset(item.args):
            fixed.add(item)
    used = dict.fromkeys([*roots, *(a for item in order if item not in fixed for a in item.args)])
    terms = [item for item in used if item in fixed and item.op != "constant"]
    values = dict(zip(terms, evaluated(terms), strict=True))

    def fold(old: Node, args: tuple[Node, ...]) -> Node:
        if old in values:
            return values[old]
        known = [arg for arg in args if arg.op == "constant" and arg.dtype is BOOL]
        if old.op == "where" and args[0] in known:
            return args[1] if args[0].attr else args[2]
        if old.op in ("and", "or") and known:
            other = args[args[0] is known[0]]
            return other if bool(known[0].attr) == (old.op == "and") else known[0]
        return simplified(old.op, args, old.dtype, old.attr) if args else old

    return rewrite(roots, fold)

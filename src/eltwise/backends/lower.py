"""From a formula's graph to one of machine types and operations that a device has."""

from collections.abc import Sequence

from eltwise.backends.approx import EXPANSIONS
from eltwise.backends.approx.storage import NarrowTwins, expand_conversion
from eltwise.backends.approx.toolkit import NATIVE, Routine
from eltwise.graph.dtypes import BOOL, FLOAT32, FLOAT64, NUMBER, DType, compute_type
from eltwise.graph.node import Node, constant, node, rewrite, topological, with_args
from eltwise.graph.primitives import GAUSSIAN_REACH, maximum
from eltwise.graph.simplify import simplified
from eltwise.graph.symbol import Symbol, convert, truth, where

_COMPARISONS = ("lt", "le", "eq", "ne")


def with_machine_types(roots: Sequence[Node], compute: DType) -> tuple[Node, ...]:
    """Give every float the compute type, but for terms of numbers alone, which are float64."""

    def machine(*items: Node) -> DType:
        if all(item.dtype is BOOL for item in items):
            return BOOL
        is_number = all(item.dtype is NUMBER and not item.varies for item in items)
        return FLOAT64 if is_number else compute

    def typed(item: Node, dtype: DType) -> Node:
        return convert(Symbol(item), dtype).node

    def retype(old: Node, args: tuple[Node, ...]) -> Node:
        match old.op:
            case "array":
                return old
            case "number":
                return node("number", (), FLOAT64, old.attr)
            case "constant":
                return old if old.dtype is BOOL else constant(old.attr)
            case "convert" | "as_number":
                return typed(args[0], machine(old))
            case "cast":
                wide = typed(args[0], machine(old.args[0])) if old.dtype.bits == 16 else args[0]
                return typed(typed(wide, old.dtype), compute)
        dtype = machine(*old.args) if old.op in _COMPARISONS else machine(old)
        condition = args[:1] if old.op == "where" else ()
        operands = tuple(typed(arg, dtype) for arg in args[len(condition) :])
        return simplified(old.op, condition + operands, machine(old), old.attr)

    new = rewrite(roots, retype)
    return tuple(typed(item, machine(old)) for old, item in zip(roots, new, strict=True))


def as_stored(value: Node, dtype: DType, keep: Node | None, old: Node) -> Node:
    """What to store for a machine-typed value: `keep * old + value`, rounded once."""
    result = Symbol(value)
    if dtype is BOOL:
        return truth(result).node
    wide = compute_type(value.dtype, dtype)
    result = convert(result, wide)
    if keep is not None:
        factor = convert(Symbol(with_machine_types([keep], wide)[0]), wide)
        result = where(factor == 0, result, factor * convert(Symbol(old), wide) + result)
    return convert(result, dtype).node


def expand(roots: Sequence[Node], native: frozenset[str]) -> tuple[Node, ...]:
    """Replace each operation that is not among the device's `native` ones by its expansion."""
    done: dict[Node, Node] = {}
    twins = NarrowTwins()

    def visit(tops: Sequence[Node]) -> tuple[Node, ...]:
        for old in topological(tops, lambda item: () if item in done else item.args):
            if old in done:
                continue
            attr = old.attr
            if isinstance(attr, Routine):
                (condition, *step) = visit([attr.condition, *attr.step])
                attr = Routine(condition, tuple(step))
            new = simplified(old.op, tuple(done[arg] for arg in old.args), old.dtype, attr)
            if new.op == "convert":
                new = twins.find(new.args[0], new.dtype) or new
            if new not in done:
                expansion = _expansion(new, native)
                done[new] = new if expansion is None else visit([expansion.node])[0]
            done[old] = done[new]
            twins.note(new, done[new])
        return tuple(done[top] for top in tops)

    if "fma" in native:  # without which that form of GELU would graze its bound
        roots = _with_whole_gelus(roots)
    token = NATIVE.set(native)
    try:
        return visit(roots)
    finally:
        NATIVE.reset(token)


def _with_whole_gelus(roots: Sequence[Node]) -> tuple[Node, ...]:
    """Take GELU's value as one operation, unless its slope is there to share the work with."""
    sloped = {item.args[0] for item in topological(roots) if item.op == "bell"}

    def join(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "mul" and old.dtype is FLOAT32 and old.args[1].op == "normal_cdf":
            (x,) = old.args[1].args
            if x not in sloped and old.args[0] is maximum(Symbol(x), -GAUSSIAN_REACH).node:
                return node("gelu", args[1].args, FLOAT32)
        return with_args(old, args)

    return rewrite(roots, join)


def _expansion(item: Node, native: frozenset[str]) -> Symbol | None:
    args = [Symbol(arg) for arg in item.args]
    if item.op == "convert":
        return expand_conversion(args[0], item.dtype)
    if item.op == "muladd":
        fused = Symbol(node("fma", item.args, item.dtype))
        return fused if "fma" in native else args[0] * args[1] + args[2]
    if item.op in native or item.op not in EXPANSIONS:
        return None
    return EXPANSIONS[item.op](*args, *([] if item.attr is None else [item.attr]))

"""Finds, for a node of a formula, the LBANN layer with its values and its slopes."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from eltwise.errors import FormatError
from eltwise.formats.graphs import evaluated, graph_of
from eltwise.formats.lbann.layers import SUMS
from eltwise.formats.lbann.operators import OPERATORS
from eltwise.formats.matching import settings_of
from eltwise.formats.model import Step
from eltwise.formats.patterns import Pattern, familiar_name, specificity
from eltwise.graph import primitives as prim
from eltwise.graph.dtypes import BOOL, NUMBER, DType
from eltwise.graph.node import Node, constant, node
from eltwise.graph.symbol import Symbol, convert
from eltwise.op import CATALOGUE, Op


class Translation(NamedTuple):
    kind: str  # an operator's name, or in lower case a layer type
    operands: tuple[Node, ...]
    fields: Mapping[str, Any]


class _Rule(NamedTuple):
    pattern: Pattern
    kind: str
    fields: Callable[..., Mapping[str, Any]] = dict  # from the pattern's numbers
    op: Op | None = None  # set if this is the operator's own formula


def _named(names: tuple[str, ...], *numbers: float) -> dict[str, Any]:
    return dict(zip(names, numbers, strict=True))


def _select_fields(**numbers: float) -> dict[str, Any]:
    fields: dict[str, Any] = {"value": numbers.pop("value"), "epsilon": numbers.pop("epsilon")}
    for branch, number in numbers.items():
        fields |= {f"constant_{branch}": True, f"value_{branch}": number}
    return fields


def _own_rule(name: str, numbers: tuple[str, ...], fields: Callable[..., Any] = dict) -> _Rule:
    entry = OPERATORS[name]
    arrays = [argument for argument in entry.op.formula.required if argument not in numbers]

    def formula(*values: Symbol) -> Any:
        return entry.op(**dict(zip([*arrays, *numbers], values, strict=True)), **entry.settings)

    pattern = Pattern(formula, len(arrays), len(numbers))
    return _Rule(pattern, name, lambda *found: fields(**_named(numbers, *found)), entry.op)


def _own_rules() -> Iterator[_Rule]:
    for name, entry in OPERATORS.items():
        if name != "Select":
            yield _own_rule(name, entry.fields)
    for branches in ((), ("if_true",), ("if_false",), ("if_true", "if_false")):
        yield _own_rule("Select", ("value", "epsilon", *branches), _select_fields)


def _alike(kind: str, formula: Any, arrays: int = 1, *numbers: str, **fixed: float) -> _Rule:
    """A formula of ours that means what this layer does, at most for a NaN excepted."""
    function = CATALOGUE[formula] if isinstance(formula, str) else formula
    pattern = Pattern(function, arrays, len(numbers))
    return _Rule(pattern, kind, lambda *found: _named(numbers, *found) | fixed)


_strict_clamp = partial(CATALOGUE["clamp"], grad_at_bounds=False)
_ALIKE = (
    _alike("relu", "relu"),
    _alike("leaky_relu", "leaky_relu", 1, "negative_slope"),
    _alike("elu", "elu", 1, "alpha"),
    _alike("stop_gradient", "detach"),
    _alike("Clamp", "relu6", min=0, max=6),
    _alike("Clamp", "hardtanh", 1, "min", "max"),
    _alike("Clamp", _strict_clamp, 1, "min", max=math.inf),
    _alike("Clamp", lambda x, c: _strict_clamp(x, max=c), 1, "max", min=-math.inf),
    _alike("Sign", "sign"),
    _alike("Reciprocal", "reciprocal"),
    _alike("ErfInv", "erfinv"),
    _alike("Pow", prim.power, 2),
    _alike("Max", "maximum", 2),
    _alike("Min", "minimum", 2),
    _alike("MaxConstant", "maximum", 1, "constant"),
    _alike("MinConstant", "minimum", 1, "constant"),
    _alike("AddConstant", lambda x, c: x + c, 1, "constant"),
    _alike("AddConstant", lambda x, c: c + x, 1, "constant"),
    _alike("Scale", lambda x, c: x * c, 1, "constant"),
    _alike("Scale", lambda x, c: c * x, 1, "constant"),
    _alike("SubtractConstant", lambda x, c: x - c, 1, "constant"),
    _alike("ConstantSubtract", lambda x, c: c - x, 1, "constant"),
)


def _uncut_sigmoid(x: Symbol) -> Symbol:
    return prim.exp(CATALOGUE["logsigmoid"](x))


# Formulas that take several layers. LBANN's Sigmoid is not ours: it stops short of 0 and 1.
_RESTATED: Mapping[Pattern, Callable[..., Symbol]] = {
    Pattern(prim.sigmoid): _uncut_sigmoid,
    Pattern(CATALOGUE["silu"]): lambda x: x * _uncut_sigmoid(x),
    Pattern(prim.gate, 2): lambda value, x: value * _uncut_sigmoid(x),
    Pattern(prim.mish): lambda x: x * prim.tanh(CATALOGUE["softplus"](x)),
    Pattern(prim.fma, 3): lambda a, b, c: a * b + c,
    Pattern(prim.log2): lambda x: prim.log(x) * (1 / math.log(2)),
    Pattern(prim.log10): lambda x: prim.log(x) * (1 / math.log(10)),
    Pattern(prim.exp2): lambda x: prim.power(2, x),
}
_CONDITIONS = {
    **{op: f"Logical{op.capitalize()}" for op in ("and", "or", "xor", "not")},
    "lt": "Less",
    "le": "LessEqual",
    "eq": "Equal",
    "ne": "NotEqual",
}


_RULES = (*_own_rules(), *_ALIKE)


@lru_cache(maxsize=256)
def _rules(dtype: DType, op: Op) -> list[_Rule]:
    """Of equals, such as Less and Greater with its inputs swapped, the op's own comes first."""
    return sorted(
        _RULES, key=lambda rule: (specificity(rule.pattern, dtype), rule.op is op), reverse=True
    )


_SUM_KINDS = {op: kind for kind, op in SUMS.items()}
_WITH_CONSTANT = {item.op: name for name, item in OPERATORS.items() if item.fields == ("constant",)}


def as_it_is(step: Step) -> Translation | None:
    """LBANN's own layer, for the ops whose graphs can hide it: a Scale by 1 leaves no node."""
    assert step.op is not None
    settings = settings_of(step)
    if step.op in _SUM_KINDS and not settings.pop("numbers", ()):
        return Translation(_SUM_KINDS[step.op], (), settings)
    if step.op in _WITH_CONSTANT and step.arguments == ("x",):
        return Translation(_WITH_CONSTANT[step.op], (), settings)
    arrays = ("cond", *(name for name in ("if_true", "if_false") if name not in settings))
    if step.op is OPERATORS["Select"].op and step.arguments == arrays:
        return Translation("Select", (), _select_fields(**settings))
    return None


def typed(item: Node, dtype: DType) -> Node:
    """A condition as 1 or 0, and a number as a tensor."""
    return convert(Symbol(item), dtype).node


def translated(item: Node, op: Op, first_input: Node) -> Translation | Node:
    """The layer for a node of `op`, or another node to translate in its place."""
    dtype = item.dtype
    if item.op == "constant":  # unlike a constant layer, this needs no dimensions
        numbers = {"if_true": item.attr, "if_false": item.attr}
        return Translation("Select", (first_input,), _select_fields(value=0, epsilon=0, **numbers))
    if not Symbol(item).is_array:
        return evaluated([item])[0]
    for rule in _rules(dtype, op):
        if found := rule.pattern.match(item):
            fields = rule.fields(*found.numbers)
            if rule.kind in ("leaky_relu", "elu") and not any(fields.values()):
                return Translation("relu", found.operands, {})  # LBANN reads 0 as the default
            return Translation(rule.kind, found.operands, fields)
    for pattern, formula in _RESTATED.items():
        if found := pattern.match(item):
            return graph_of("formula", formula, found.operands)[0]

    inner = item.args[0]
    if item.op == "convert" and inner.dtype is BOOL:
        return _condition(inner, dtype)
    if item.op == "convert" and inner.op == "convert":
        return typed(inner.args[0], dtype)
    if item.op == "convert" and inner.dtype is NUMBER:  # arithmetic on conditions
        step = translated(inner, op, first_input)
        if isinstance(step, Node):
            return typed(step, dtype)
        return step._replace(operands=tuple(typed(arg, dtype) for arg in step.operands))
    if item.op == "shaped_like" or (item.op == "cast" and inner.dtype in (dtype, NUMBER, BOOL)):
        return typed(inner, dtype)
    if item.op == "integer_power":
        return node("pow", (inner, constant(item.attr, dtype)), dtype)
    if item.op == "where":
        branches = _named(("if_true", "if_false"), *item.args[1:])  # type: ignore[arg-type]
        numbers = {name: arg.attr for name, arg in branches.items() if arg.op == "constant"}
        arrays = (arg for name, arg in branches.items() if name not in numbers)
        fields = _select_fields(value=1, epsilon=0.5, **numbers)
        return Translation("Select", (typed(inner, dtype), *arrays), fields)
    raise FormatError(_complaint(item, op))


def _condition(item: Node, dtype: DType) -> Translation | Node:
    if item.op == "where":
        return node("where", (item.args[0], *(typed(arg, dtype) for arg in item.args[1:])), dtype)
    if item.op == "shaped_like":
        return typed(item.args[0], dtype)
    if item.op not in _CONDITIONS:
        raise FormatError("LBANN cannot express a split.")
    return Translation(_CONDITIONS[item.op], tuple(typed(arg, dtype) for arg in item.args), {})


def _complaint(item: Node, op: Op) -> str:
    name = familiar_name(item) or f"a part of {op.__name__}"
    if name == "clamp":
        return (
            "LBANN cannot express clamp with a slope of 1 at its bounds. Its Clamp has 0 there: "
            "pass grad_at_bounds=False."
        )
    return f"LBANN has no operator with the values and the slopes of {name}."

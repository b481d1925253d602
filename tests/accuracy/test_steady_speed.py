"""Processors slow down on subnormal numbers, so no expansion may make one from a normal input.

The float32 graph that a device runs is evaluated here in NumPy, with every intermediate in view.
"""

import operator

import numpy as np
import pytest

import eltwise as ew
from eltwise.backends.lower import expand, with_machine_types
from eltwise.graph.derive import values_only
from eltwise.graph.dtypes import FLOAT32
from eltwise.graph.node import View, array, topological
from eltwise.graph.primitives import normal_cdf
from eltwise.graph.symbol import Symbol
from eltwise.graph.trace import trace
from eltwise.ops.define import Bound
from tools.accuracy.cases import CASES

TINY = np.finfo(np.float32).tiny
ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "sqrt": np.sqrt,
    "fma": lambda a, b, c: (a.astype(float) * b + c).astype(a.dtype),
}
OPERATIONS = {
    **ARITHMETIC,
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne", "neg", "abs", "xor")},
    **{name: getattr(np, name) for name in ("where", "copysign", "floor", "trunc", "rint")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
}
# A result that is itself subnormal may be slow, but not in tails that ordinary inputs reach.
TAILED = [
    label
    for label, case in CASES.items()
    if case.name in ("exp", "erfc", "sigmoid", "silu", "gelu", "softplus", "mish", "tanh", "elu")
]
APPROXIMATED = [
    label
    for label, case in CASES.items()
    if len(case.arguments) == 1 and case.bounds[0] is not Bound.EXACT and case.name != "pow"
]


def _expanded(formula):
    leaf = array(View(0), FLOAT32)
    outputs = trace("formula", lambda: formula(Symbol(leaf)), {leaf: "x"}).outputs
    typed = with_machine_types(values_only(outputs), FLOAT32)
    (root,) = expand(typed, frozenset(("fma", "floor", "trunc", "rint")))
    return root


def _intermediates(formula, x):
    """The result, and that of each arithmetic instruction on the way."""
    root, values = _expanded(formula), {}
    for item in topological([root]):
        args, dtype = [values[arg] for arg in item.args], item.dtype.name
        match item.op:
            case "array":
                values[item] = x
            case "constant":
                values[item] = np.full(x.shape, item.attr, dtype)
            case "convert":
                values[item] = args[0].astype(dtype)
            case "bitcast":
                values[item] = args[0].view(dtype)
            case "repeat":  # only for huge angles, which may be slow
                values[item] = args[1:]
            case "pick":
                values[item] = args[0][item.attr]
            case _:
                values[item] = OPERATIONS[item.op](*args)
    return values[root], [v for n, v in values.items() if n.op in ARITHMETIC and n.dtype is FLOAT32]


@pytest.mark.parametrize("label", APPROXIMATED)
@pytest.mark.parametrize("part", ["value", "slope"])
def test_no_subnormal_intermediates(label, part):
    case = CASES[label]
    op = case.op if part == "value" else ew.grad(case.op)
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 2000), np.arange(0, 220, 0.02)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    x = x[abs(x) < 1e6] if case.name in ("sin", "cos", "tan") else x
    with np.errstate(all="ignore"):
        result, steps = _intermediates(lambda x: op(x, **case.options), x)
    np.testing.assert_allclose(result, op(x, **case.options), rtol=1e-5, atol=1e-7)
    is_slow = np.any([(step != 0) & (abs(step) < TINY) for step in steps], axis=0)
    exact = case.reference(x.astype(float))
    is_slow &= ~np.isnan(exact[0]) & ~(abs(exact[part == "slope"]) < TINY) | (label in TAILED)
    assert not is_slow.any(), np.sort(x[is_slow])[[0, is_slow.sum() // 2, -1]]


def test_lowering_recognises_gelu_as_the_catalogue_writes_it():
    """Its own expansion needs fewer steps than the distribution function alone."""
    gelu, cdf = (len(topological([_expanded(formula)])) for formula in (ew.gelu, normal_cdf))
    assert gelu < cdf

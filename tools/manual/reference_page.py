"""docs/reference.md: every built-in, from its signature, docstring, bound and measurements."""

import inspect

from eltwise.op import CATALOGUE, Op
from eltwise.ops.define import BOUNDS, Bound
from tools.accuracy import results
from tools.accuracy.cases import CASES
from tools.manual.markdown import DOCS, number, table, worst_errors

PATH = DOCS / "reference.md"

# By the module that defines them.
SECTIONS = {
    "smooth": "Smooth activations",
    "rectifiers": "Rectifiers",
    "learnable": "Activations with trained parameters",
    "gated": "Gated units",
    "combine": "Combining two inputs",
    "losses": "Losses and scores",
    "selection": "Selection",
    "arithmetic": "Arithmetic",
    "rounding": "Rounding",
    "exponential": "Exponentials, logarithms and powers",
    "trigonometric": "Trigonometric and hyperbolic functions",
    "special": "Error functions",
    "logic": "Comparisons and logic",
}
_BOUND_NAMES = {
    Bound.EXACT: "exact",
    Bound.FUNCTION: f"{Bound.FUNCTION.ulps} ulp",
    Bound.ACTIVATION: f"{Bound.ACTIVATION.ulps} units",
}
_INTRODUCTION = """\
# Operator reference

<!-- Written by `python -m tools.manual` from the docstrings in src/eltwise/ops. -->

The {count} built-in ops, each available as `ew.<name>`. Every call also takes `out=` and `dtype=`,
and every op has `backward` and can be used inside a formula.

*Bound* is the largest error of the value: correctly rounded (exact), in ulp, or in units of
`ulp(f(x)) + |f'(x)| ulp(x)`. Every slope is within {units} units. The last two columns are the
worst measured errors, as value / slope. [Accuracy](accuracy.md) gives the method, and the limits on
the bounds of the ops marked †.

![Each activation and its derivative](images/activations.png)
"""


def _signature(op: Op) -> str:
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(op).parameters.values()]
    return f"{op.__name__}{inspect.Signature(parameters)}".replace("'", '"')


def _row(name: str, op: Op, measured: dict) -> list[str]:
    cases = [case for case in CASES.values() if case.name == name]
    is_limited = any(limit.text for case in cases for limit in case.limits)
    cells = [f"`{_signature(op)}`", " ".join(op.__doc__.split()), _BOUND_NAMES[BOUNDS[name]]]
    cells[-1] += " †" * is_limited
    for dtype in ("float32", "float64"):
        errors = zip(*(worst_errors(measured[case.label], dtype) for case in cases), strict=True)
        shown = [number(max(part)) for part in errors][: 1 + any(case.slopes for case in cases)]
        cells.append(" / ".join(shown))
    return cells


def render() -> str:
    measured = results.load()["cases"]
    rows: dict[str, list[list[str]]] = {module: [] for module in SECTIONS}
    for name, op in CATALOGUE.items():
        rows[op.formula.function.__module__.rpartition(".")[2]].append(_row(name, op, measured))
    header = ["Op", "Formula, and slope at kinks", "Bound", "float32", "float64"]
    sections = (f"## {title}\n\n{table(header, rows[key])}\n" for key, title in SECTIONS.items())
    introduction = _INTRODUCTION.format(count=len(CATALOGUE), units=Bound.ACTIVATION.ulps)
    return "\n".join([introduction, *sections])

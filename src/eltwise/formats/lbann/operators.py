"""LBANN's 74 operators: what each computes, and what LBANN calls it."""

import operator
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from eltwise.errors import FormatError
from eltwise.formats.lbann import formulas
from eltwise.formats.lbann.formulas import indicator, is_true
from eltwise.graph.dtypes import DType
from eltwise.graph.symbol import Symbol, Value, rounded_like
from eltwise.op import CATALOGUE, Op

_ERROR_SIGNALS, _PREV_ACTIVATIONS = 1, 2
_SELECT_FIELDS = (
    *("value", "constant_if_true", "constant_if_false"),
    *("value_if_true", "value_if_false", "epsilon"),
)
_LABELS = {
    "constant": "Constant",
    "value": "Value",
    "if_true": "If equal (constant)",
    "if_false": "If unequal (constant)",
    "epsilon": "Equality epsilon",
}


class Operator(NamedTuple):
    type: str  # LBANN's type string
    op: Op
    inputs: int = 1
    needs_inputs: bool = True  # for backward
    fields: tuple[str, ...] = ()  # of its message, numbered from 1
    settings: Mapping[str, Any] = MappingProxyType({})  # what makes a built-in mean this operator

    @property
    def backprop_requirements(self) -> int:
        return _ERROR_SIGNALS | (_PREV_ACTIVATIONS if self.needs_inputs else 0)


def _builtin(type: str, name: str, inputs: int = 1, *, needs_inputs: bool = True) -> Operator:
    return Operator(type, CATALOGUE[name], inputs, needs_inputs)


def _named(type: str, function: Callable[..., Symbol]) -> Op:
    return Op(function, type.replace(" ", "_").replace("-", "_").lower())


def _test(type: str, test: Callable[[Symbol, Symbol], Symbol]) -> Operator:
    def formula(x: Symbol, other: Symbol) -> Symbol:
        return indicator(test(x, other), x, other)

    return Operator(type, _named(type, formula), 2, needs_inputs=False)


def _with_constant(type: str, function: Callable[[Symbol, Value], Symbol]) -> Operator:
    def formula(x: Symbol, constant: Value = 0.0) -> Symbol:
        result = function(x, rounded_like(constant, x))
        return result if result.dtype.is_float else indicator(result, x)

    return Operator(type, _named(type, formula), needs_inputs=False, fields=("constant",))


# The message of `X` is `XOperator`.
OPERATORS: Mapping[str, Operator] = MappingProxyType({
    "Clamp": Operator(
        "clamp", CATALOGUE["clamp"], fields=("min", "max"), settings={"grad_at_bounds": False}
    ),
    "Select": Operator("select", CATALOGUE["select"], 3, fields=_SELECT_FIELDS),
    "LogicalNot": Operator("logical not", formulas.logical_not, needs_inputs=False),
    "Abs": _builtin("abs", "abs"),
    "Negative": _builtin("negative", "negative", needs_inputs=False),
    "Sign": Operator("sign", formulas.sign, needs_inputs=False),
    "Round": _builtin("round", "round_away", needs_inputs=False),
    "Ceil": _builtin("ceil", "ceil", needs_inputs=False),
    "Floor": _builtin("floor", "floor", needs_inputs=False),
    "Reciprocal": Operator("reciprocal", formulas.reciprocal),
    "SafeReciprocal": _builtin("safe reciprocal", "safe_reciprocal"),
    "Square": _builtin("square", "square"),
    "Sqrt": _builtin("square root", "sqrt"),
    "Rsqrt": _builtin("reciprocal square root", "rsqrt"),
    "Exp": _builtin("exponential", "exp"),
    "Expm1": _builtin("expm1", "expm1"),
    "Log": _builtin("natural logarithm", "log"),
    "Log1p": _builtin("log1p", "log1p"),
    "Cos": _builtin("cosine", "cos"),
    "Sin": _builtin("sine", "sin"),
    "Tan": _builtin("tangent", "tan"),
    "Acos": _builtin("arccosine", "acos"),
    "Asin": _builtin("arcsine", "asin"),
    "Atan": _builtin("arctangent", "atan"),
    "Cosh": _builtin("hyperbolic cosine", "cosh"),
    "Sinh": _builtin("hyperbolic sine", "sinh"),
    "Tanh": _builtin("hyperbolic tangent", "tanh"),
    "Acosh": _builtin("hyperbolic arccosine", "acosh"),
    "Asinh": _builtin("hyperbolic arcsine", "asinh"),
    "Atanh": _builtin("hyperbolic arctangent", "atanh"),
    "Erf": _builtin("error function", "erf"),
    "ErfInv": Operator("inverse error function", formulas.erfinv),
    "Gelu": Operator(
        "gaussian error linear unit", CATALOGUE["gelu"], settings={"approximate": "tanh"}
    ),
    "LogSigmoid": _builtin("log sigmoid", "logsigmoid"),
    "Selu": _builtin("SELU", "selu"),
    "Sigmoid": Operator("sigmoid", formulas.sigmoid),
    "Softplus": _builtin("softplus", "softplus"),
    "Softsign": _builtin("softsign", "softsign"),
    "Add": _builtin("add", "add", 2, needs_inputs=False),
    "Subtract": _builtin("subtract", "subtract", 2, needs_inputs=False),
    "Multiply": _builtin("multiply", "multiply", 2),
    "Divide": _builtin("divide", "divide", 2),
    "SafeDivide": _builtin("safe divide", "safe_divide", 2),
    "Mod": _builtin("modulo", "fmod", 2),
    "Pow": Operator("power", formulas.power, 2),
    "SquaredDifference": _builtin("squared difference", "squared_difference", 2),
    "Max": Operator("maximum", formulas.maximum, 2),
    "Min": Operator("minimum", formulas.minimum, 2),
    "Equal": _test("equal", operator.eq),
    "NotEqual": _test("not equal", operator.ne),
    "Less": _test("less than", operator.lt),
    "LessEqual": _test("less than or equal", operator.le),
    "Greater": _test("greater than", operator.gt),
    "GreaterEqual": _test("greater than or equal", operator.ge),
    "LogicalAnd": _test("logical and", lambda a, b: is_true(a) & is_true(b)),
    "LogicalOr": _test("logical or", lambda a, b: is_true(a) | is_true(b)),
    "LogicalXor": _test("logical xor", lambda a, b: is_true(a) ^ is_true(b)),
    "AddConstant": _with_constant("add constant", operator.add),
    "Scale": _with_constant("scale", operator.mul),
    "SubtractConstant": _with_constant("subtract constant", operator.sub),
    "ConstantSubtract": _with_constant("subtract from constant", lambda x, c: c - x),
    "MaxConstant": Operator("max constant", formulas.max_constant, fields=("constant",)),
    "MinConstant": Operator("min constant", formulas.min_constant, fields=("constant",)),
    "EqualConstant": _with_constant("equals constant", operator.eq),
    "NotEqualConstant": _with_constant("not equals constant", operator.ne),
    "LessConstant": _with_constant("less than constant", operator.lt),
    "LessEqualConstant": _with_constant("less-equals constant", operator.le),
    "GreaterConstant": _with_constant("greater than constant", operator.gt),
    "GreaterEqualConstant": _with_constant("greater-equals constant", operator.ge),
    "BinaryCrossEntropy": Operator("binary cross entropy", formulas.binary_cross_entropy, 2),
    "SigmoidBinaryCrossEntropy": Operator(
        "sigmoid binary cross entropy", formulas.sigmoid_binary_cross_entropy, 2
    ),
    "BooleanAccuracy": _test("Boolean accuracy", CATALOGUE["boolean_accuracy"]),
    "BooleanFalseNegative": _test(
        "Boolean false negative rate", CATALOGUE["boolean_false_negative"]
    ),
    "BooleanFalsePositive": _test(
        "Boolean false positive rate", CATALOGUE["boolean_false_positive"]
    ),
})  # fmt: skip


def settings_for(name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of an operator's op, from the fields of its message."""
    if name != "Select":
        return {**fields, **OPERATORS[name].settings}
    branches = [branch for branch in ("if_true", "if_false") if fields[f"constant_{branch}"]]
    constants = {branch: fields[f"value_{branch}"] for branch in branches}
    return {**constants, "value": fields["value"], "epsilon": fields["epsilon"]}


def check_bounds(low: float, high: float) -> None:
    if not low <= high:
        raise FormatError(f"Clamp needs `min` <= `max`, but they are {low:g} and {high:g}.")


def description(name: str, settings: Mapping[str, Any], dtype: DType, *, on_gpu: bool) -> str:
    """What LBANN prints for an operator, whose numbers it has rounded to its type."""

    def shown(setting: str) -> str:
        return f"{dtype.round(settings[setting]):g}"

    type_name = {16: "fp16" if on_gpu else "cpu_fp16", 32: "float", 64: "double"}[dtype.bits]
    lines = {"Input data type": type_name, "Output data type": type_name}
    if name == "Clamp":
        lines["Range"] = f"[{shown('min')},{shown('max')}]"
    lines |= {label: shown(setting) for setting, label in _LABELS.items() if setting in settings}
    return OPERATORS[name].type + "\n" + "".join(f"  {k}: {v}\n" for k, v in lines.items())

"""LBANN's operators in float64 NumPy: type string, value, and the slope in each input."""

import numpy as np
from scipy import special

ALPHA, SCALE = 1.6732632423543772, 1.0507009873554805
EPS = np.finfo(np.float64).eps
C = 0.5  # the constant in every operator that has one
K = np.sqrt(2 / np.pi)


def truth(x):
    return (x != 0) & ~np.isnan(x)


def share(wins, loses):
    return np.where(wins, 1, np.where(loses, 0, 0.5))


def if_finite(test, value):
    return np.where(np.isfinite(test), value, 0)


def gelu_slope(x):
    u = K * (x + 0.044715 * x**3)
    return special.expit(2 * u) + x * K * (1 + 0.134145 * x * x) / (2 * np.cosh(u) ** 2)


def sigmoid_slope(x):
    y = special.expit(x)
    return np.where((y <= EPS) | (y >= 1 - EPS), 0, y * special.expit(-x))


def cross_entropy(p, t):
    return np.where(t > 0, -t * np.log(p), 0) + np.where(t < 1, -(1 - t) * np.log1p(-p), 0)


def logit_cross_entropy(p, t):
    z = np.clip(t, 0, 1)
    return z * np.logaddexp(0, -p) + (1 - z) * np.logaddexp(0, p)


def flat(type, value, inputs=1):
    return (type, value, *[None] * inputs)


# A slope of None is 0 everywhere.
REFERENCE = {
    "Clamp": ("clamp", lambda x: np.clip(x, -1, 2), lambda x: ~((x <= -1) | (x >= 2))),
    "Select": (
        "select",
        lambda c, t, f: np.where(abs(c - 1) < 0.5, t, f),
        None,
        lambda c, t, f: abs(c - 1) < 0.5,
        lambda c, t, f: ~(abs(c - 1) < 0.5),
    ),
    "LogicalNot": flat("logical not", lambda x: ~truth(x)),
    "Abs": ("abs", abs, lambda x: 1.0 * (x > 0) - (x < 0)),
    "Negative": ("negative", np.negative, lambda x: -1),
    "Sign": flat("sign", lambda x: 1.0 * (x > 0) - (x < 0)),
    "Round": flat("round", lambda x: np.sign(x) * np.floor(abs(x) + 0.5)),
    "Ceil": flat("ceil", np.ceil),
    "Floor": flat("floor", np.floor),
    "Reciprocal": ("reciprocal", np.reciprocal, lambda x: -1 / x**2),
    "SafeReciprocal": (
        "safe reciprocal",
        lambda x: if_finite(1 / x, 1 / x),
        lambda x: if_finite(1 / x, -1 / x**2),
    ),
    "Square": ("square", np.square, lambda x: 2 * x),
    "Sqrt": ("square root", np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "Rsqrt": ("reciprocal square root", lambda x: x**-0.5, lambda x: -0.5 / (x * np.sqrt(x))),
    "Exp": ("exponential", np.exp, np.exp),
    "Expm1": ("expm1", np.expm1, np.exp),
    "Log": ("natural logarithm", np.log, lambda x: 1 / x),
    "Log1p": ("log1p", np.log1p, lambda x: 1 / (1 + x)),
    "Cos": ("cosine", np.cos, lambda x: -np.sin(x)),
    "Sin": ("sine", np.sin, np.cos),
    "Tan": ("tangent", np.tan, lambda x: np.cos(x) ** -2),
    "Acos": ("arccosine", np.arccos, lambda x: -1 / np.sqrt(1 - x * x)),
    "Asin": ("arcsine", np.arcsin, lambda x: 1 / np.sqrt(1 - x * x)),
    "Atan": ("arctangent", np.arctan, lambda x: 1 / (1 + x * x)),
    "Cosh": ("hyperbolic cosine", np.cosh, np.sinh),
    "Sinh": ("hyperbolic sine", np.sinh, np.cosh),
    "Tanh": ("hyperbolic tangent", np.tanh, lambda x: np.cosh(x) ** -2),
    "Acosh": ("hyperbolic arccosine", np.arccosh, lambda x: 1 / np.sqrt(x * x - 1)),
    "Asinh": ("hyperbolic arcsine", np.arcsinh, lambda x: 1 / np.sqrt(1 + x * x)),
    "Atanh": ("hyperbolic arctangent", np.arctanh, lambda x: 1 / (1 - x * x)),
    "Erf": ("error function", special.erf, lambda x: 2 / np.sqrt(np.pi) * np.exp(-x * x)),
    "ErfInv": (
        "inverse error function",
        lambda x: special.erfinv(np.clip(x, -1, 1)),
        lambda x: np.where(abs(x) >= 1, 0, np.sqrt(np.pi) / 2 * np.exp(special.erfinv(x) ** 2)),
    ),
    "Gelu": (
        "gaussian error linear unit",
        lambda x: x * special.expit(2 * K * (x + 0.044715 * x**3)),
        gelu_slope,
    ),
    "LogSigmoid": ("log sigmoid", special.log_expit, lambda x: special.expit(-x)),
    "Selu": (
        "SELU",
        lambda x: SCALE * np.where(x > 0, x, ALPHA * np.expm1(x)),
        lambda x: SCALE * np.where(x > 0, 1, ALPHA * np.exp(x)),
    ),
    "Sigmoid": ("sigmoid", lambda x: np.clip(special.expit(x), EPS, 1 - EPS), sigmoid_slope),
    "Softplus": ("softplus", lambda x: np.logaddexp(0, x), special.expit),
    "Softsign": ("softsign", lambda x: x / (1 + abs(x)), lambda x: (1 + abs(x)) ** -2),
    "Add": ("add", np.add, lambda a, b: 1, lambda a, b: 1),
    "Subtract": ("subtract", np.subtract, lambda a, b: 1, lambda a, b: -1),
    "Multiply": ("multiply", np.multiply, lambda a, b: b, lambda a, b: a),
    "Divide": ("divide", np.divide, lambda a, b: 1 / b, lambda a, b: -a / b**2),
    "SafeDivide": (
        "safe divide",
        lambda a, b: if_finite(a / b, a / b),
        lambda a, b: if_finite(a / b, 1 / b),
        lambda a, b: if_finite(a / b, -a / b**2),
    ),
    "Mod": ("modulo", np.fmod, lambda a, b: 1, lambda a, b: np.where(b, -np.trunc(a / b), np.nan)),
    "Pow": ("power", np.power, lambda a, b: b * a ** (b - 1), lambda a, b: np.log(a) * a**b),
    "SquaredDifference": (
        "squared difference",
        lambda a, b: (a - b) ** 2,
        lambda a, b: 2 * (a - b),
        lambda a, b: 2 * (b - a),
    ),
    "Max": (
        "maximum",
        lambda a, b: np.where(a < b, b, a),
        lambda a, b: share(a > b, a < b),
        lambda a, b: share(b > a, b < a),
    ),
    "Min": (
        "minimum",
        lambda a, b: np.where(a > b, b, a),
        lambda a, b: share(a < b, a > b),
        lambda a, b: share(b < a, b > a),
    ),
    "Equal": flat("equal", np.equal, 2),
    "NotEqual": flat("not equal", np.not_equal, 2),
    "Less": flat("less than", np.less, 2),
    "LessEqual": flat("less than or equal", np.less_equal, 2),
    "Greater": flat("greater than", np.greater, 2),
    "GreaterEqual": flat("greater than or equal", np.greater_equal, 2),
    "LogicalAnd": flat("logical and", lambda a, b: truth(a) & truth(b), 2),
    "LogicalOr": flat("logical or", lambda a, b: truth(a) | truth(b), 2),
    "LogicalXor": flat("logical xor", lambda a, b: truth(a) ^ truth(b), 2),
    "AddConstant": ("add constant", lambda x: x + C, lambda x: 1),
    "Scale": ("scale", lambda x: C * x, lambda x: C),
    "SubtractConstant": ("subtract constant", lambda x: x - C, lambda x: 1),
    "ConstantSubtract": ("subtract from constant", lambda x: C - x, lambda x: -1),
    "MaxConstant": ("max constant", lambda x: np.fmax(x, C), lambda x: share(x > C, x < C)),
    "MinConstant": ("min constant", lambda x: np.fmin(x, C), lambda x: share(x < C, x > C)),
    "EqualConstant": flat("equals constant", lambda x: x == C),
    "NotEqualConstant": flat("not equals constant", lambda x: x != C),
    "LessConstant": flat("less than constant", lambda x: x < C),
    "LessEqualConstant": flat("less-equals constant", lambda x: x <= C),
    "GreaterConstant": flat("greater than constant", lambda x: x > C),
    "GreaterEqualConstant": flat("greater-equals constant", lambda x: x >= C),
    "BinaryCrossEntropy": (
        "binary cross entropy",
        cross_entropy,
        lambda p, t: np.where(t > 0, -t / p, 0) + np.where(t < 1, (1 - t) / (1 - p), 0),
        lambda p, t: np.where(t >= 0, -np.log(p), 0) + np.where(t <= 1, np.log1p(-p), 0),
    ),
    "SigmoidBinaryCrossEntropy": (
        "sigmoid binary cross entropy",
        logit_cross_entropy,
        lambda p, t: np.where(t >= 1, -special.expit(-p), special.expit(p) - np.clip(t, 0, 1)),
        lambda p, t: np.where((t >= 0) & (t <= 1), -p, 0),
    ),
    "BooleanAccuracy": flat("Boolean accuracy", lambda p, t: (p >= 0.5) == (t >= 0.5), 2),
    "BooleanFalseNegative": flat(
        "Boolean false negative rate", lambda p, t: ~(p >= 0.5) & (t >= 0.5), 2
    ),
    "BooleanFalsePositive": flat(
        "Boolean false positive rate", lambda p, t: (p >= 0.5) & ~(t >= 0.5), 2
    ),
}


def options(name):
    """The fields, as text, that the reference assumes."""
    fixed = {"Clamp": "min: -1 max: 2", "Select": "value: 1 epsilon: 0.5"}
    return fixed.get(name, f"constant: {C}" if "Constant" in name or name == "Scale" else "")


def operator_text(name, fields=None):
    fields = options(name) if fields is None else fields
    return f"parameters {{ [type.googleapis.com/lbann_data.{name}Operator] {{ {fields} }} }}"


def layer_text(name, parents, operator, fields=None):
    listed = " ".join(f'parents: "{parent}"' for parent in parents.split())
    ops = f"operator_layer {{ ops {{ {operator_text(operator, fields)} }} }}"
    return f'layer {{ name: "{name}" {listed} {ops} }}\n'

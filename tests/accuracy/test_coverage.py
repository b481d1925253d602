"""The catalogue holds what the array API, PyTorch and LBANN have."""

import inspect
import itertools

import numpy as np
import pytest
import torch
from scipy import special
from torch.nn import functional

import eltwise as ew
from eltwise.op import CATALOGUE

# The standard's element-wise functions (2024.12), less those for integers or complex numbers only.
ARRAY_API = """abs acos acosh add asin asinh atan atan2 atanh ceil clip copysign cos cosh divide
    equal exp expm1 floor floor_divide greater greater_equal hypot isfinite isinf isnan less
    less_equal log log1p log2 log10 logaddexp logical_and logical_not logical_or logical_xor maximum
    minimum multiply negative nextafter not_equal positive pow real reciprocal remainder round sign
    signbit sin sinh square sqrt subtract tan tanh trunc"""
NOT_ELEMENT_WISE = {"Softmax", "Softmax2d", "Softmin", "LogSoftmax", "MultiheadAttention"}
VALUES = np.array([-2.5, -1.5, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2])
A, B = np.array(list(itertools.product(VALUES, VALUES))).T.copy()


def test_every_op_is_exported():
    assert all(getattr(ew, name) is op and name in ew.__all__ for name, op in CATALOGUE.items())


@pytest.mark.parametrize("name", ARRAY_API.split())
def test_array_api_function(name):
    function = getattr(np, name)
    args = (A, -1.0, 1.0) if name == "clip" else (A, B)[: getattr(function, "nin", 1)]
    op = getattr(ew, {"clip": "clamp", "real": "positive"}.get(name, name))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(op(*args), function(*args), rtol=1e-15)


def _pytorch_activations():
    """All but RReLU, which is random in training and otherwise a leaky ReLU."""
    by_plain_name = {
        name.replace("_", ""): name for name in dir(functional) if name[-1] != "_" != name[0]
    }
    modules = set(torch.nn.modules.activation.__all__) - NOT_ELEMENT_WISE - {"RReLU"}
    return sorted(by_plain_name[module.lower()] for module in modules)


@pytest.mark.parametrize("name", _pytorch_activations())
def test_pytorch_activation_with_its_defaults(name):
    settings = {"threshold": (0.5, 3.0), "prelu": (np.array([0.25]),)}.get(name, ())
    tensors = [torch.from_numpy(s) if isinstance(s, np.ndarray) else s for s in (A, *settings)]
    expected = getattr(functional, name)(*tensors)
    np.testing.assert_allclose(getattr(ew, name)(A, *settings), expected, rtol=1e-13)


def _is_true(x):
    """LBANN takes NaN for false."""
    return abs(x) > 0


def _where_finite(y):
    return np.where(np.isfinite(y), y, 0)


def _cross_entropy(p, t):
    return -special.xlogy(t, p) - special.xlog1py(1 - t, -p)


EPS = np.finfo(float).eps
SAME_NAME = """Abs Negative Sign Ceil Floor Reciprocal Square Sqrt Exp Expm1 Log Log1p Cos Sin
    Tan Acos Asin Atan Cosh Sinh Tanh Acosh Asinh Atanh Add Subtract Multiply Divide
    Pow Equal Less Greater"""
HAVE_CONSTANT_FORM = """Add Subtract Max Min Equal NotEqual Less LessEqual Greater GreaterEqual"""
AS_IN_NUMPY = {
    **{name: name.lower() for name in SAME_NAME.split()},
    "Mod": "fmod",
    "Max": "maximum",
    "Min": "minimum",
    "NotEqual": "not_equal",
    "LessEqual": "less_equal",
    "GreaterEqual": "greater_equal",
}
WITH_CONSTANT = {"Scale": "Multiply"} | {
    f"{name}Constant": name for name in HAVE_CONSTANT_FORM.split()
}
# Each operator as an eltwise formula, and as LBANN defines it.
LBANN = {
    **{name: (getattr(ew, same), getattr(np, same)) for name, same in AS_IN_NUMPY.items()},
    **{
        name: (
            (lambda op: lambda x: op(x, 0.5))(getattr(ew, AS_IN_NUMPY[binary])),
            (lambda op: lambda x: op(x, 0.5))(getattr(np, AS_IN_NUMPY[binary])),
        )
        for name, binary in WITH_CONSTANT.items()
    },
    "ConstantSubtract": (lambda x: ew.subtract(0.5, x), lambda x: 0.5 - x),
    "Clamp": (lambda x: ew.clamp(x, 0, 1, grad_at_bounds=False), lambda x: np.clip(x, 0, 1)),
    "Select": (lambda a, b: ew.select(a, b, 7.0), lambda a, b: np.where(abs(a) < 1e-5, b, 7)),
    "LogicalNot": (lambda x: ew.logical_not(_is_true(x)), lambda x: x == 0),
    "LogicalAnd": (lambda a, b: ew.logical_and(_is_true(a), _is_true(b)), np.logical_and),
    "LogicalOr": (lambda a, b: ew.logical_or(_is_true(a), _is_true(b)), np.logical_or),
    "LogicalXor": (lambda a, b: ew.logical_xor(_is_true(a), _is_true(b)), np.logical_xor),
    "Round": (ew.round_away, lambda x: np.sign(x) * np.floor(abs(x) + 0.5)),
    "SafeReciprocal": (ew.safe_reciprocal, lambda x: _where_finite(1 / x)),
    "SafeDivide": (ew.safe_divide, lambda a, b: _where_finite(a / b)),
    "SquaredDifference": (ew.squared_difference, lambda a, b: (a - b) ** 2),
    "Rsqrt": (ew.rsqrt, lambda x: 1 / np.sqrt(x)),
    "Erf": (ew.erf, special.erf),
    "ErfInv": (ew.erfinv, special.erfinv),
    "Gelu": (
        lambda x: ew.gelu(x, "tanh"),
        lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    ),
    "LogSigmoid": (ew.logsigmoid, special.log_expit),
    "Selu": (
        ew.selu,
        lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    ),
    "Sigmoid": (
        lambda x: ew.clamp(ew.sigmoid(x), EPS, 1 - EPS, grad_at_bounds=False),
        lambda x: np.clip(special.expit(x), EPS, 1 - EPS),
    ),
    "Softplus": (ew.softplus, lambda x: np.logaddexp(x, 0)),
    "Softsign": (ew.softsign, lambda x: x / (1 + abs(x))),
    "BinaryCrossEntropy": (
        lambda p, t: ew.binary_cross_entropy(p, t, min_log=-np.inf),
        _cross_entropy,
    ),
    "SigmoidBinaryCrossEntropy": (
        lambda p, t: ew.binary_cross_entropy_with_logits(p, ew.clamp(t, 0, 1)),
        lambda p, t: _cross_entropy(special.expit(p), np.clip(t, 0, 1)),
    ),
    "BooleanAccuracy": (ew.boolean_accuracy, lambda p, t: (p >= 0.5) == (t >= 0.5)),
    "BooleanFalseNegative": (ew.boolean_false_negative, lambda p, t: (p < 0.5) & (t >= 0.5)),
    "BooleanFalsePositive": (ew.boolean_false_positive, lambda p, t: (p >= 0.5) & (t < 0.5)),
}


def test_all_of_lbanns_operators_are_listed():
    assert len(LBANN) == 74


@pytest.mark.parametrize("name", LBANN)
def test_lbann_operator(name):
    formula, definition = LBANN[name]
    count = getattr(definition, "nin", None) or len(inspect.signature(definition).parameters)
    args = np.clip((A, B), 0, 1) if name == "BinaryCrossEntropy" else (A, B)[:count]
    op = formula if isinstance(formula, ew.Op) else ew.fuse(formula)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(op(*args), definition(*args), rtol=1e-13)


@pytest.mark.parametrize("op", [ew.glu, ew.swiglu, ew.geglu, ew.reglu])
def test_packed_gated_units_equal_the_same_on_two_arrays(op):
    for packed, settings in [
        (np.concatenate([A, B]), {}),
        (np.stack([A, B], axis=-1).ravel(), {"interleaved": True}),
    ]:
        np.testing.assert_array_equal(op(packed, **settings), op(A, B))

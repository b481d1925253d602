"""Infinities, NaN, signed zeros and subnormal numbers."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import eltwise as ew
from tools.accuracy.cases import CASES
from tools.accuracy.errors import Judge
from tools.accuracy.inputs import TYPES, inputs, widened

UNARY = [label for label, case in CASES.items() if len(case.arguments) == 1]
DIFFERENTIABLE = [label for label, case in CASES.items() if case.slopes]
PERIODIC = ("sin", "cos", "tan")
# These choose between their arguments, or read just a sign, as IEEE 754 or PyTorch has them do.
MAY_DROP_NAN = {
    "copysign": {"other"},
    "fmax": {"x", "other"},
    "fmin": {"x", "other"},
    "safe_divide": {"x", "other"},
    "safe_reciprocal": {"x"},
    "where": {"condition", "other"},
    "select": {"cond", "if_true"},
    "threshold": {"threshold", "value"},
    "hardshrink": {"lambd"},
}
LIKE_NUMPY = """add subtract multiply divide pow hypot atan2 logaddexp fmod remainder
    floor_divide copysign nextafter equal not_equal less less_equal greater
    greater_equal logical_and logical_or logical_xor"""
SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -0.5, 2, -2, 3, -3]


def assert_same(got, expected, rtol=0.0):
    """Equal in value, in being NaN, and in the sign of a zero."""
    got, expected = widened(got), widened(expected)
    np.testing.assert_allclose(got, expected, rtol=rtol, atol=0)
    np.testing.assert_array_equal(
        np.signbit(got[expected == 0]), np.signbit(expected[expected == 0])
    )


@pytest.mark.parametrize("label", UNARY)
def test_infinities_give_the_limits_of_value_and_slope(label):
    case, ends = CASES[label], np.array([np.inf, -np.inf])
    at_infinity, far_out = case.reference(ends), case.reference(np.sign(ends) * 1e100)
    for dtype in TYPES.values():
        results = case.run(ends.astype(dtype))
        if case.name in PERIODIC:
            assert np.isnan(widened(results)).all()
            continue
        has_limit = ~np.isnan(widened(far_out[0]))
        for row, got in enumerate(results):
            # Where the reference meets inf * 0, its value far out stands for the limit.
            limit = np.where(np.isnan(widened(at_infinity[row])), far_out[row], at_infinity[row])
            limit = np.where(abs(limit) > 1e90, np.copysign(np.inf, limit), limit * np.ones(2))
            checked = has_limit | (row == 0)
            eps = float(ml_dtypes.finfo(dtype).eps)
            np.testing.assert_allclose(widened(got)[checked], limit[checked], rtol=2 * eps)


@pytest.mark.parametrize("label", DIFFERENTIABLE)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_in_gives_nan_out(label, dtype):
    case = CASES[label]
    carriers = [name for name in case.arguments if name not in MAY_DROP_NAN.get(case.name, ())]
    # A setting that only acts on one side of zero is selected away on the other.
    sides = [-0.75] if "cross_entropy" not in label else [0.75]
    for name, x in itertools.product(carriers, sides):
        x = -x if name == "alpha_p" else x
        point = dict.fromkeys(case.arguments, 0.5) | {case.arguments[0]: x, name: np.nan}
        value = case.run(*(np.full(3, number, dtype) for number in point.values()))[0]
        assert np.isnan(value).all(), name


@pytest.mark.parametrize("label", sorted({*UNARY} & {*DIFFERENTIABLE} - {"safe_reciprocal(x)"}))
def test_zeros_keep_their_sign_in_odd_functions(label):
    case, zeros = CASES[label], np.array([0.0, -0.0])
    expected, nearby = case.reference(zeros)[0], case.reference(np.array([1e-20, -1e-20]))[0]
    for dtype in TYPES.values():
        got = widened(case.run(zeros.astype(dtype))[0])
        np.testing.assert_allclose(got, expected, rtol=float(ml_dtypes.finfo(dtype).eps))
        if (
            (np.sign(nearby) == [1, -1]).all()
            and not expected.any()
            and case.name not in ("sign", "xielu")
        ):
            assert np.signbit(got).tolist() == [False, True]


@pytest.mark.parametrize(
    "name",
    LIKE_NUMPY.split(),
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_pairs_give_what_numpy_gives(name, dtype):
    a, b = np.array(list(itertools.product(SPECIALS, SPECIALS)), dtype).T.copy()
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(a, b)
        if name == "floor_divide":  # the array API's choice, where NumPy gives NaN
            expected = np.where(np.isinf(a), a / b, expected)
    ulps = 32 if name == "logaddexp" else 4  # which cancels at (-0.5, -1)
    assert_same(getattr(ew, name)(a, b), expected, rtol=ulps * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "round", "abs", "negative", "sqrt"])
def test_exact_functions_give_numpys_signed_zeros(name):
    x = np.array([*SPECIALS, 0.25, -0.25], np.float32)
    with np.errstate(all="ignore"):
        assert_same(getattr(ew, name)(x), getattr(np, name)(x))


@pytest.mark.parametrize("label", UNARY)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_subnormal_inputs_are_within_the_bound(label, dtype):
    info, case = np.finfo(dtype), CASES[label]
    x = (float(info.smallest_subnormal) * np.array([1, 3, 1001, 2.0**info.nmant - 1])).astype(dtype)
    x = np.concatenate([x, -x])[None]
    if case.name == "safe_reciprocal":
        x = x[:, [3, 7]]
    assert all(worst.is_within for worst in Judge(case, list(x)).worst(case.run(*x)))


@pytest.mark.parametrize("label", DIFFERENTIABLE)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_no_finite_input_in_the_domain_gives_a_nan_gradient(label, dtype):
    """Also beyond the limits on the bound, such as a huge phase or a huge setting."""
    case = CASES[label]
    args = inputs(case.unlimited(), TYPES[dtype], 20_000)
    value, *slopes = map(widened, case.run(*args))
    exact = case.reference(*map(widened, args))
    for name, slope, expected in zip(case.arguments, slopes, exact[1:], strict=True):
        is_wrong = np.isnan(slope) & ~np.isnan(widened(expected)) & np.isfinite(widened(exact[0]))
        assert not is_wrong.any(), (name, [arg[is_wrong][0] for arg in args])
    if case.name != "combine":  # whose two products may both overflow
        assert not (np.isnan(value) & np.isfinite(widened(exact[0]))).any()


@pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
def test_safe_divide_gives_zero_for_what_its_type_cannot_hold(dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    a, b = np.array([[largest, 1, 0, np.nan, 6], [0.5, 0, 0, 1, 2]]).astype(dtype)
    assert widened(ew.safe_divide(a, b)).tolist() == [0, 0, 0, 0, 3]
    slopes = ew.safe_divide.backward(a, b, grad=np.ones_like(a))
    assert widened(slopes).tolist() == [[0, 0, 0, 0, 0.5], [0, 0, 0, 0, -1.5]]

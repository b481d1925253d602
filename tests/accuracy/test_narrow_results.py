"""A 16-bit result is the float32 one, rounded once."""

import numpy as np
import pytest

import eltwise as ew
from eltwise.ops.define import Bound
from tools.accuracy.cases import CASES
from tools.accuracy.errors import Judge
from tools.accuracy.inputs import TYPES, bit_patterns, inputs, widened

NARROW = ("float16", "bfloat16")
APPROXIMATED = [
    label
    for label, case in CASES.items()
    if case.bounds[0] is not Bound.EXACT and (len(case.arguments) == 1 or case.name == "pow")
]


@pytest.mark.parametrize("label", APPROXIMATED)
def test_float32_arguments_give_float16_results_within_the_bound(label):
    """These come far closer to a function's zeros than 16-bit arguments can."""
    case = CASES[label]
    args = inputs(case, TYPES["float32"], 30_000)
    judge = Judge(case, args)
    judge.dtype = TYPES["float16"]
    ops = [case.op, *(ew.grad(case.op, name) for name in case.arguments)]
    results = [op(*args, **case.options, dtype=np.float16) for op in ops]
    assert [worst for worst in judge.worst(results) if not worst.is_within] == []


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize(
    "formula",
    [
        "exp(x)",
        "gelu(x) * x",
        "exp(x) - 1 - x",
        "sigmoid(x) ** 32",
        "where(tanh(x) < 0.5, x, 0)",
        "sin(exp(x))",
    ],
)
def test_a_function_keeps_the_accuracy_of_float32(formula, name):
    op, x = ew.parse(formula), np.linspace(-3, 3, 10_001, dtype=np.float32)
    expected = op(x).astype(TYPES[name])
    np.testing.assert_array_equal(widened(op(x, dtype=TYPES[name])), widened(expected))


def test_exact_operations_keep_subnormal_bfloat16():
    x = bit_patterns(TYPES["bfloat16"], 1 << 16)[:128]
    np.testing.assert_array_equal(ew.add(x, x).view(np.uint16), 2 * np.arange(128))
    np.testing.assert_array_equal(ew.fmod(x, 1.0).view(np.uint16), np.arange(128))


@pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
def test_a_logarithm_of_numbers_alone_is_taken_in_float64(dtype):
    op = ew.fuse(lambda x, number: x * (ew.log(number) * 1e9))
    np.testing.assert_allclose(widened(op(np.ones(50, dtype), 1 + 1e-9)), 1, rtol=1e-6)


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize(
    "formula",
    [
        "-x, abs(x), -abs(x)",
        "-abs(where(y > 0, x, y))",
        "copysign(x, -y)",
        "copysign(0.0, x), copysign(x, -0.0), where(y < 0, -0.0, x)",
        "maximum(x, y), minimum(relu(x), abs(y)), where(x > y, 0.1, y)",
    ],
)
def test_signs_and_choices_on_the_stored_bits_are_those_of_float32(formula, name, rng):
    op, x = ew.parse(f"{formula}, y"), bit_patterns(TYPES[name], 1 << 16)
    arrays = {"x": x, "y": rng.permutation(x)}
    expected = op(**{key: array.astype(np.float32) for key, array in arrays.items()})
    for found, wide in zip(op(**arrays), expected, strict=True):
        is_number = ~np.isnan(wide)
        assert np.isnan(widened(found)[~is_number]).all()
        assert found[is_number].tobytes() == wide[is_number].astype(x.dtype).tobytes()

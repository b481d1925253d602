"""The references are right, and the checker notices small faults."""

from dataclasses import replace

import numpy as np
import pytest

import eltwise as ew
from eltwise.graph.primitives import with_slopes
from eltwise.op import CATALOGUE
from tools.accuracy.cases import CASES
from tools.accuracy.errors import Judge, evaluate
from tools.accuracy.exhaustive import exhaust
from tools.accuracy.inputs import TYPES, inputs, widened
from tools.accuracy.maths import mp
from tools.accuracy.peers import run_torch, torch_function
from tools.accuracy.sweep import measure

DIFFERENTIABLE = [label for label, case in CASES.items() if case.slopes]


def _ordinary(case, rng, count):
    # Where `min_log` applies, the slope is PyTorch's convention and not a derivative.
    ranges = {name: np.clip(span, -4, 4) for name, span in case.ranges.items()}
    ranges["min_log"] = (-100, -50)
    args = [rng.uniform(*ranges.get(name, (-4, 4)), count) for name in case.arguments]
    return [args[0], *np.sort(args[1:], axis=0)] if case.name == "hardtanh" else args


def test_every_op_has_a_case():
    # `nextafter` has no exact value apart from a type, so its own test compares bits.
    assert {case.name for case in CASES.values()} | {"nextafter"} == set(CATALOGUE)


@pytest.mark.parametrize("label", DIFFERENTIABLE)
def test_numpy_and_mpmath_agree_to_a_hundredth_of_the_float32_unit(label):
    case = CASES[label]
    args = [arg[-60:] for arg in inputs(case, TYPES["float32"], 1000)]
    fast = evaluate(case, list(map(widened, args)), precisely=False)[0]
    judge = Judge(case, args, precisely=True)
    # Beyond float32's range a result counts only as an infinity.
    fast = np.where(abs(fast) > 2.0**128, np.copysign(np.inf, fast), fast)
    assert max(worst.error for worst in judge.worst(list(fast))) < 0.01


@pytest.mark.parametrize("label", sorted({*DIFFERENTIABLE} - {"detach(x)"}))
def test_reference_slopes_are_those_of_the_reference_values(label, rng):
    case, step = CASES[label], mp.mpf(2) ** -70
    for numbers in zip(*_ordinary(case, rng, 12), strict=True):
        point = [mp.mpf(float(number)) for number in numbers]
        value, *slopes = case.reference(*point)
        for position, slope in enumerate(slopes if mp.isfinite(value) else []):
            moved = [number + step * (index == position) for index, number in enumerate(point)]
            assert float(slope) == pytest.approx(
                float((case.value(*moved) - value) / step), 1e-13, 1e-18
            )


@pytest.mark.parametrize(
    "label", [label for label in DIFFERENTIABLE if torch_function(CASES[label])]
)
def test_references_agree_with_pytorch_on_ordinary_inputs(label, rng):
    case = CASES[label]
    args = _ordinary(case, rng, 200)
    expected = run_torch(torch_function(case), args)[0]
    np.testing.assert_allclose(case.reference(*args)[0], expected, rtol=1e-9, atol=1e-15)


def _with_fault(label, formula):
    return replace(CASES[label], stand_in=ew.fuse(formula))


@pytest.mark.parametrize("dtype", TYPES)
def test_a_value_that_is_a_few_ulp_off_is_rejected(dtype):
    excess = {"float16": 2.0**-9, "bfloat16": 2.0**-6, "float32": 2.0**-21, "float64": 2.0**-50}
    factor = 1 + excess[dtype]
    case = _with_fault("exp(x)", lambda x: ew.exp(x) * factor)
    assert not measure(case, TYPES[dtype], 2000)[0].is_within


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("label", "formula", "verdicts"),
    [
        ("gelu(x)", lambda x: 0.5 * x * (1 + ew.erf(x * 0.5**0.5)), [False, False]),
        ("tanh(x)", lambda x: with_slopes(ew.tanh(x), (x, 1 - ew.tanh(x) ** 2)), [True, False]),
        ("relu(x)", lambda x: ew.maximum(x, 0), [True, False]),
        ("log(x)", lambda x: ew.where(x < 0, 0, ew.log(x)), [False, True]),
        ("exp(x)", lambda x: ew.minimum(ew.exp(x), 3e38), [False, False]),
    ],
    ids=["cancelled tail", "vanishing slope", "slope at a kink", "missing NaN", "no overflow"],
)
def test_typical_faults_are_rejected(label, formula, verdicts, dtype):
    worsts = measure(_with_fault(label, formula), TYPES[dtype], 4000)
    assert [worst.is_within for worst in worsts] == verdicts


@pytest.mark.parametrize(("name", "bad"), [("exp", 1.25), ("sin", 3e20), ("gelu", -0.75)])
def test_the_exhaustive_sweep_finds_a_single_wrong_value(name, bad):
    bad, op = float(np.float32(bad * 1.0001)), getattr(ew, name)
    case = _with_fault(f"{name}(x)", lambda x: ew.where(x == bad, op(x) * (1 + 1e-6), op(x)))
    start = int(np.float32(abs(bad)).view(np.uint32)) >> 16 << 16
    worst = exhaust(case, range(start, start + (1 << 16)))[0]
    assert worst.at == (bad,)
    assert not worst.is_within

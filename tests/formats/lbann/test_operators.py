"""Each operator, loaded from its message, against the float64 reference."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eltwise as ew
from eltwise.formats.lbann import OPERATORS
from tests.formats.lbann.reference import REFERENCE, operator_text

# Every kink, tie, half and end of a domain, and points on both sides of each.
POINTS = [-40, -7.25, -2.5, -1, -0.75, -0.5, 0, 2.0**-20, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 40, np.nan]


def grid(inputs):
    return [np.array(axis) for axis in zip(*itertools.product(POINTS, repeat=inputs), strict=True)]


def test_there_are_74():
    assert len(REFERENCE) == 74
    assert OPERATORS.keys() == REFERENCE.keys()


@pytest.mark.parametrize("name", REFERENCE)
def test_value_slopes_and_type_string(name, file):
    type_string, value, *slopes = REFERENCE[name]
    layer = ew.load(file(operator_text(name)))
    inputs = grid(len(slopes))
    y = layer.fused(*inputs)
    gradients = layer.fused.backward(*inputs, grad=np.full_like(y, 3))
    assert y.dtype == np.float64
    with np.errstate(all="ignore"):
        assert_allclose(y, value(*inputs), rtol=1e-13, atol=1e-300)
        for gradient, slope in zip(gradients, slopes, strict=True):
            expected = 3 * np.broadcast_to(0.0 if slope is None else slope(*inputs), y.shape)
            assert_allclose(gradient, expected, rtol=1e-12, atol=1e-300)

    facts = layer.metadata["lbann"]
    assert facts["type"] == str(layer).splitlines()[0] == type_string
    is_linear = name.removesuffix("Constant").removeprefix("Constant") in ("Add", "Subtract")
    needs_nothing = not any(slopes) or is_linear or name in ("Negative", "Scale")
    assert facts["backprop_requirements"] == (1 if needs_nothing else 3)


@pytest.mark.parametrize("suffix", [".prototext", ".pb"])
@pytest.mark.parametrize("name", REFERENCE)
def test_an_operator_is_written_as_itself(name, suffix, file, tmp_path):
    layer = ew.load(file(operator_text(name)))
    ew.save(layer, tmp_path / f"again{suffix}", message="operator")
    again = ew.load(tmp_path / f"again{suffix}")
    assert (again.op, again.settings, str(again)) == (layer.op, layer.settings, str(layer))


def test_a_zero_gradient_stays_zero_at_a_pole():
    zeros, g = np.zeros(2, np.float32), np.float32([0, 1e-3])
    assert_array_equal(OPERATORS["Reciprocal"].op.backward(zeros, grad=g), [[0, -np.inf]])
    loss = OPERATORS["BinaryCrossEntropy"].op
    assert_array_equal(loss.backward(zeros, zeros + 1, grad=g), [[0, -np.inf], [0, np.inf]])


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 16.5), (np.float16, 7.5)])
def test_sigmoid_is_cut_at_the_epsilon_of_its_type(dtype, reach):
    sigmoid, eps = OPERATORS["Sigmoid"].op, np.finfo(dtype).eps
    x = np.array([-reach, reach, 1 - reach], dtype)
    assert sigmoid(x)[:2].tolist() == [eps, 1 - eps]
    assert (sigmoid.backward(x, grad=1)[0] > 0).tolist() == [False, False, True]


@pytest.mark.parametrize("name", ["Less", "LessConstant", "Sign", "LogicalNot", "BooleanAccuracy"])
def test_a_test_gives_its_inputs_type(name):
    entry = OPERATORS[name]
    assert entry.op(*[np.ones(3, np.float16)] * entry.inputs).dtype == np.float16


def test_absent_fields_are_zero(file):
    x = np.array([0.0, 3.0])
    assert ew.load(file(operator_text("Clamp", "")))(x).tolist() == [0, 0]
    assert ew.load(file(operator_text("Scale", "")))(x).tolist() == [0, 0]
    never = ew.load(file(operator_text("Select", "value_if_true: 5")))  # nor is its flag set
    assert never(x, x + 1, x + 2).tolist() == [2, 5]


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=2)), ids=str)
def test_select_has_a_parent_for_each_branch_that_is_not_constant(flags, file, tmp_path):
    fields = f"constant_if_true: {flags[0]} constant_if_false: {flags[1]}"
    text = operator_text("Select", f"{fields} value_if_true: 7 value_if_false: 8 epsilon: 1e-5")
    ew.save(ew.load(file(text)), tmp_path / "again.pb")
    branches = [np.full(2, n) for n, flag in zip((1.0, 2.0), flags, strict=True) if not flag]
    y = ew.load(tmp_path / "again.pb")(np.array([0.0, 1.0]), *branches)
    assert y.tolist() == [7 if flags[0] else 1, 8 if flags[1] else 2]


@pytest.mark.parametrize(
    ("types", "name", "fields", "expected"),
    [
        ("FLOAT", "Clamp", "min: -1 max: 2.5", ["float", "  Range: [-1,2.5]"]),
        ("FP16", "Scale", "constant: 0.1", ["cpu_fp16", "  Constant: 0.0999756"]),
        ("DOUBLE", "Tanh", "", ["double"]),
        (
            "FLOAT",
            "Select",
            "value: 2 constant_if_false: true value_if_false: 3 epsilon: 1e-5",
            ["float", "  Value: 2", "  If unequal (constant): 3", "  Equality epsilon: 1e-05"],
        ),
    ],
)
def test_descriptions(types, name, fields, expected, file):
    text = f"input_datatype: {types} output_datatype: {types} {operator_text(name, fields)}"
    sides = [f"  {side} data type: {expected[0]}" for side in ("Input", "Output")]
    assert str(ew.load(file(text))) == "\n".join([REFERENCE[name][0], *sides, *expected[1:], ""])

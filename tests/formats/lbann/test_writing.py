import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eltwise as ew
from eltwise.errors import FormatError
from tests.formats.lbann.reference import layer_text
from tests.formats.random_formulas import random_formula

X = np.array([-50, -3, -1, -0.5, 0, 0.25, 1, 2, 3, 6, 50.0])
Y = np.array([1, -3, 2, 0.5, 0.5, 4, 1, -2, 0, 6, 7.0])


def assert_means_the_same(component, path):
    """In value and in every slope, kinks included."""
    ew.save(component, path, dtype="float64")
    again, inputs = ew.load(path), [X, Y][: len(component.inputs)]
    results = component.fused(*inputs)
    assert_allclose(again.fused(*inputs), results, rtol=1e-13)
    if np.asarray(results).dtype.kind == "f":
        grad = tuple(X + n for n in range(len(results))) if type(results) is tuple else X + 0.1
        expected = component.fused.backward(*inputs, grad=grad)
        assert_allclose(again.fused.backward(*inputs, grad=grad), expected, rtol=1e-13)


@pytest.mark.parametrize(
    ("op", "settings", "written"),
    [
        (ew.clamp, {"min": -1, "max": 2, "grad_at_bounds": False}, "ClampOperator"),
        (ew.clamp, {"max": 2, "grad_at_bounds": False}, "min: -inf"),
        (ew.relu6, {}, "max: 6"),
        (ew.hardtanh, {}, "min: -1"),
        (ew.gelu, {"approximate": "tanh"}, "GeluOperator"),
        (ew.add, {"other": 0.1}, "constant: 0.1\n"),
        (ew.maximum, {}, "MaxOperator"),
        (ew.minimum, {"other": 1}, "MinConstantOperator"),
        (ew.select, {"if_true": 2, "value": 1}, "epsilon: 1e-05"),
        (ew.less, {}, "LessOperator"),
        (ew.relu, {}, "relu {"),
        (ew.leaky_relu, {"negative_slope": 0.2}, "negative_slope: 0.2"),
        (ew.leaky_relu, {"negative_slope": 0}, " relu {"),
        (ew.elu, {}, "alpha: 1"),
        (ew.positive, {}, "identity {"),
    ],
)
def test_a_built_in_becomes_one_layer(op, settings, written, tmp_path):
    path = tmp_path / "one.prototext"
    assert_means_the_same(ew.Layer("one", op, **settings), path)
    assert written in path.read_text()
    assert (type(ew.load(path)), ew.load(path).name) == (ew.Layer, "one")


@pytest.mark.parametrize(
    "text",
    [
        "sigmoid(x)",
        "silu(x) * y",
        "mish(x)",
        "x + sin(y * x) ** 2 / 3",
        "2 / (x * x + 1) - x ** 3",
        "where((x > 0) & ~(y == 1), sqrt(x), 2)",
        "(x > y) * 2 + logical_xor(x, y)",
        "x + detach(round_away(x) - x)",
        "softplus(-x) + abs(relu(y - 1))",
        "relu6(2 * x - y)",
        "x, exp(x), exp(x)",
    ],
)
def test_a_formula_becomes_several_layers(text, tmp_path):
    assert_means_the_same(ew.Layer("f", ew.parse(text)), tmp_path / "f.pb")


def test_a_network_keeps_its_names_and_the_order_of_its_outputs(tmp_path):
    network = ew.Network("block", inputs=("x", "the skip"), outputs=("act", "sum"))
    network.add(ew.Layer("sum", ew.subtract), "the skip", "x")
    network.add(ew.Layer("act", ew.tanh), "sum")
    assert_means_the_same(network, tmp_path / "block.prototext")
    again = ew.load(tmp_path / "block.prototext")
    assert (again.name, again.inputs, again.outputs) == ("block", network.inputs, network.outputs)


def test_type_device_and_layout_survive(file, tmp_path):
    text = layer_text("a", "x", "Exp").replace(
        "operator_layer { ops {",
        'datatype: FP16 device_allocation: "GPU" data_layout: "model_parallel" '
        "operator_layer { ops { input_datatype: FP16 output_datatype: FP16",
    )
    layer = ew.load(file(text))
    ew.save(layer, tmp_path / "again.pb")
    assert ew.load(tmp_path / "again.pb").metadata == layer.metadata
    assert "type: fp16" in str(layer)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("Scale", "constant: 1"),
        ("Scale", "constant: -1"),
        ("Select", "constant_if_true: true constant_if_false: true epsilon: 1"),
        ("Select", "constant_if_true: true constant_if_false: true value_if_true: 1 epsilon: 1"),
    ],
)
def test_an_operator_whose_formula_simplifies_is_written_as_itself(name, fields, file, tmp_path):
    url = f"type.googleapis.com/lbann_data.{name}Operator"
    layer = ew.load(file(f"parameters {{ [{url}] {{ {fields} }} }}"))
    ew.save(layer, tmp_path / "again.pb", message="operator")
    again = ew.load(tmp_path / "again.pb")
    assert (again.op, again.settings) == (layer.op, layer.settings)


@pytest.mark.parametrize(
    "kind", ["subtract {}", "sum {}", "hadamard {}", "weighted_sum { scaling_factors: [0.1, 1] }"]
)
def test_a_lone_layer_keeps_its_type_and_its_relatives(kind, file, tmp_path):
    layer = ew.load(file(f'layer {{ name: "x" parents: "q p" children: "z" {kind} }}'))
    ew.save(layer, path := tmp_path / "again.prototext")
    assert 'name: "x" parents: "q" parents: "p" children: "z"' in " ".join(path.read_text().split())
    assert (ew.load(path).op, ew.load(path).settings) == (layer.op, layer.settings)


def test_an_input_keeps_its_data_field(file, tmp_path):
    text = 'layer { name: "image" input { data_field: "samples" } }'
    ew.save(ew.load(file(text + layer_text("a", "image", "Exp"))), tmp_path / "again.prototext")
    assert 'data_field: "samples"' in (tmp_path / "again.prototext").read_text()


def test_a_network_of_no_layers_passes_its_input_on(tmp_path):
    assert_means_the_same(ew.Network("wire", outputs="x"), tmp_path / "wire.pb")


def test_a_build_gives_the_type_and_must_not_broadcast(tmp_path):
    layer, path = ew.Layer("sum", ew.add, device="cpu"), tmp_path / "sum.prototext"
    layer.build((2, 3), (2, 3), dtype="float64")
    ew.save(layer, path)
    assert path.read_text().count("datatype: DOUBLE") == 3
    layer.reshape((2, 3), (3,))
    with pytest.raises(FormatError, match="does not broadcast"):
        ew.save(layer, path)


@pytest.mark.parametrize(
    ("op", "settings", "options", "complaint"),
    [
        (ew.clamp, {"min": 0, "max": 1}, {}, "layer 'f'.*grad_at_bounds=False"),
        (ew.gelu, {}, {}, "layer 'f'.*gelu"),
        (ew.round, {}, {}, "layer 'f'.*round"),
        (ew.parse("1 + hardswish(2 * x)"), {}, {}, "layer 'f'.*hardswish"),
        (ew.combine, {"op": "max"}, {}, "layer 'f'.*combine"),
        (ew.swiglu, {}, {}, "layer 'f'.*split"),
        (ew.fuse(lambda x: x.astype("float16") + x), {}, {}, "layer 'f'.*change of type"),
        (ew.add, {"parameters": {"other": X}}, {}, "layer 'f'.*parameters.*other"),
        (ew.exp, {"x": 2}, {}, "layer 'f'.*without inputs"),
        (ew.exp, {}, {"dtype": "bfloat16"}, "bfloat16"),
        (ew.sigmoid, {}, {"message": "operator"}, "not one LBANN operator"),
    ],
)
def test_what_cannot_be_expressed_is_named(op, settings, options, complaint, tmp_path):
    with pytest.raises(FormatError, match=complaint):
        ew.save(ew.Layer("f", op, **settings), tmp_path / "a.prototext", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(int(os.environ.get("ELTWISE_TEST_SEEDS", 12))))
def test_random_formulas(seed, tmp_path):
    assert_means_the_same(ew.Layer("f", ew.parse(random_formula(seed))), tmp_path / "f.pb")

import random
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eltwise as ew
from eltwise.errors import FormatError
from tests.formats.lbann.reference import layer_text, operator_text
from tests.helpers import ROOT

VAE = ROOT.parent / "shared/data/lbann/vae_mnist.prototext"
X = np.array([-2.0, 0.0, 0.5, 3.0])
INPUT = 'layer { name: "x" input { data_field: "samples" } }\n'
LIMIT = """# A comment { with a brace
layer {
  name: "limit"  parents: "x"  data_layout: "data_parallel"  device_allocation: "CPU"
  datatype: FLOAT
  operator_layer { ops {
    input_datatype: FLOAT  output_datatype: FLOAT  device_allocation: CPU
    parameters { [type.googleapis.com/lbann_data.ClampOperator] { min: -1 max: 2 } }
  } }
}
"""


def model(*layers):
    return "model {\n" + "".join(layers) + "}\n"


def wire(number, payload):
    """A length-delimited field, encoded without protobuf."""
    key = number << 3 | 2
    head = bytes([key]) if key < 128 else bytes([key & 127 | 128, key >> 7])
    assert len(payload) < 128
    return head + bytes([len(payload)]) + payload


URL = "type.googleapis.com/lbann_data.ScaleOperator"
SCALE = wire(4, wire(1, URL.encode()) + wire(2, b"\x09" + struct.pack("<d", 2)))
SCALE_LAYER = wire(1, b"twice") + wire(2, b"x") + wire(21, wire(1, SCALE))


@pytest.mark.parametrize(
    "text",
    [
        LIMIT,
        "\ufeff" + LIMIT.replace("\n", "\r\n"),
        LIMIT.replace("\n", "\r"),
        LIMIT.replace(" {", ": <").replace("}", ">").replace('"', "'"),
        LIMIT.replace("layer {\n", "").removesuffix("}\n"),
        LIMIT.replace("layer {\n", "layer: [{").removesuffix("\n") + "]",
        'layer { name: "limit" parents: "x" clamp { min: -1, max: 2; } }',
    ],
)
def test_every_spelling_of_a_layer(text, file):
    layer = ew.load(file(text, "LIMIT.PROTOTEXT"))
    assert (type(layer), layer.name, layer(X).tolist()) == (ew.Layer, "limit", [-1, 0, 0.5, 2])


def test_an_unexpanded_any(file):
    text = rf'parameters {{ type_url: "{URL}" value: "\t\000\000\000\000\000\000\000@" }}'
    assert ew.load(file(text)).settings == {"constant": 2}


@pytest.mark.parametrize(
    "data",
    [
        SCALE,
        SCALE_LAYER,
        wire(10, SCALE_LAYER),
        wire(2, wire(10, wire(1, b"x") + wire(20, b"")) + wire(10, SCALE_LAYER)) + wire(3, b""),
    ],
    ids=["operator", "layer", "layers", "model"],
)
def test_binary_messages(data, file):
    assert ew.load(file(data))(X).tolist() == (2 * X).tolist()


def test_what_is_written_is_the_wire_format(file, tmp_path):
    ew.save(ew.Layer("twice", ew.multiply, other=2), tmp_path / "a.pb", message="operator")
    assert (tmp_path / "a.pb").read_bytes() == b"\x08\x01\x10\x01" + SCALE


def test_layers_may_come_in_any_order_and_name_only_their_children(file):
    text = model(
        layer_text("d", "x", "Subtract"),
        'layer { name: "e" parents: "x" children: "d" exp {} }',
        INPUT,
    )
    assert_allclose(ew.load(file(text))(X), X - np.exp(X))


@pytest.mark.parametrize(
    ("parents", "kind", "expected"),
    [
        ("x", "relu {}", np.maximum(X, 0)),
        ("x", "leaky_relu {}", np.where(X > 0, X, 0.01 * X)),
        ("x", "leaky_relu { negative_slope: 0.5 }", np.where(X > 0, X, 0.5 * X)),
        ("x", "elu { alpha: 0 }", np.where(X > 0, X, np.expm1(X))),
        ("x", "stop_gradient {}", X),
        ("x x x", "sum {}", 3 * X),
        ("x x x", "hadamard {}", X**3),
        ("x x", "weighted_sum { scaling_factors: [2, 0.5] }", 2.5 * X),
        ("x x", 'weighted_sum { scaling_factors: "2 0.5" }', 2.5 * X),
        ("x x", "squared_difference {}", 0 * X),
        ("x", "log1p {}", np.log1p(np.where(X < -1, np.nan, X))),
    ],
)
def test_element_wise_layers_that_are_not_operators(parents, kind, expected, file):
    network = ew.load(file(model(INPUT, f'layer {{ name: "y" parents: "{parents}" {kind} }}')))
    assert_allclose(network(X), expected)


@pytest.mark.parametrize("kind", ['parents: "x" slice { axis: 0 }', 'children: "a b" input {}'])
def test_the_children_of_some_layers_get_different_tensors(kind, file):
    text = model(
        INPUT,
        f'layer {{ name: "parts" {kind} }}',
        layer_text("a", "parts", "Negative"),
        layer_text("b", "parts", "Square"),
        layer_text("c", "a b", "Add"),
    )
    (region,) = ew.load_regions(file(text)).values()
    assert region.inputs == ("parts to a", "parts to b")
    assert_allclose(region(X, X + 1), (X + 1) ** 2 - X)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (model(INPUT, layer_text("a", "x", "Exp")) + layer_text("b", "a", "Log"), "outside the"),
        (model(INPUT, 'layer { name: "a" parents: "x" sigmod {} }'), "'a'.*mean `sigmoid`"),
        (model(INPUT, 'layer { name: "a" operator_layr {} }'), "'a'.*mean `operator_layer`"),
        ('layer { name: "a" datatype: 99999999999 exp {} }', "out of range"),
        ("parameters { [type.googleapis.com/ExpOperator] {} }", r"lbann_data\.ExpOperator"),
    ],
)
def test_a_slip_does_not_drop_a_layer_from_the_regions(text, complaint, file):
    with pytest.raises(FormatError, match=complaint):
        ew.load_regions(file(text))


def test_layers_with_names_like_ours_are_foreign(file):
    kinds = ["sort", "softmax", "log_softmax", "argmax", "identity_zero", "cross_entropy"]
    layers = (f'layer {{ name: "{kind}" parents: "x" {kind} {{}} }}' for kind in kinds)
    assert ew.load_regions(file(model(INPUT, *layers))) == {}


def test_what_the_objective_reads_is_an_output(file):
    objective = 'objective_function { layer_term { layer: "a" scale_factor: 2 } }'
    text = model(objective, INPUT, layer_text("a", "x", "Exp"), layer_text("b", "a", "Negative"))
    assert ew.load(file(text)).outputs == ("b", "a")


def test_foreign_layers_are_named(file):
    path = file(
        model(
            INPUT,
            'layer { name: "fc" parents: "x" fully_connected { num_neurons: 3 } }',
            layer_text("soft", "fc", "LogSoftmax"),
            layer_text("y", "soft", "Exp"),
        )
    )
    with pytest.raises(FormatError, match=r"fully_connected \('fc'\).*LogSoftmax.*load_regions"):
        ew.load(path)
    assert list(ew.load_regions(path)) == ["y"]


@pytest.mark.skipif(not VAE.exists(), reason="LBANN's sample is not beside the checkout")
def test_a_real_model_in_the_older_syntax(rng):
    regions = ew.load_regions(VAE)
    layers = {layer.name for region in regions.values() for layer, _ in region}
    assert len(layers) == 16
    latent = regions["sd"]
    assert set(latent.inputs) == {"mu", "logsd", "noise"}
    mu, logsd, noise = arrays = rng.standard_normal((3, 30))
    given = dict(zip(("mu", "logsd", "noise"), arrays, strict=True))
    results = dict(zip(latent.outputs, latent(*map(given.get, latent.inputs)), strict=True))
    assert_allclose(results["sample"], mu + noise * np.exp(logsd))
    assert_allclose(results["kldiv_full"], (mu**2 / 2 + np.exp(2 * logsd) / 2 - logsd) ** -0.5)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (LIMIT.replace("max:", "mx:"), "'limit': line 7: ClampOperator has no field `mx`.*`max`"),
        (LIMIT.replace("parents", "parent"), "'limit': line 3: .*`parent`.*`parents`"),
        (LIMIT.replace("input_datatype", "input_type"), "'limit': line 6: .*`input_type`"),
        (LIMIT.replace("ops", "op"), "'limit': line 5: .*`op`"),
        (LIMIT.replace("ClampO", "ClmpO"), "line 7: .*ClmpOperator.*ClampOperator"),
        (LIMIT.replace("max: 2", "max: two"), "line 7: .*two"),
        (LIMIT.replace("max: 2", "max: 2 max: 3"), "line 7: .*multiple"),
        (LIMIT.replace("max: 2", "max: -2"), "'limit': Clamp needs `min` <= `max`"),
        (LIMIT.replace("max: 2", "max: nan"), "'limit': Clamp needs"),
        (LIMIT.replace("  datatype: FLOAT", "datatype: DOUBLE"), "'limit'.*FLOAT.*DOUBLE"),
        (LIMIT.replace('"CPU"', '"gpu"'), "'limit'.*cpu.*gpu"),
        (LIMIT.replace("data_parallel", "parallel"), "'limit'.*`data_layout`"),
        (LIMIT.replace('"x"', '"x z"'), "'limit': Clamp takes 1 parent, but it has 2"),
        (LIMIT[:-8], "ends inside the `ops` that starts on line 5"),
        (LIMIT + "}", "line 10"),
        ('layer { name: "a" clamp { minimum: 0 } }', "'a': line 1: .*`minimum`"),
        ('layer { name: "a" leaky_relu { slope: 1 } }', "'a': line 1: .*`slope`"),
        ('layer { name: "a" operator_layer {} }', "'a'.*exactly one"),
        (
            'layer { name: "a" operator_layer { ops { device_allocation: CPU } } }',
            "no `parameters`",
        ),
        (f'parameters {{ type_url: "{URL}" value: "\\t\\0" }}', "damaged"),
        (f'parameters {{ type_url: "{URL}" value: "\\020\\001" }}', "no field 2"),
        (f'parameters {{ type_url: "{URL}" valeu: "" }}', "`valeu`"),
        (operator_text("Exp", "constant: 1"), "ExpOperator has no field `constant`"),
        (model(INPUT, layer_text("a", "y", "Exp")), "'a': its parent 'y'"),
        (model(INPUT, layer_text("x", "x", "Exp")), "two layers called 'x'"),
        (model(layer_text("a", "b", "Exp"), layer_text("b", "a", "Exp")), "cycle"),
        (model(INPUT, 'layr { name: "a" parents: "x" exp {} }'), "line 3: .*`layr`"),
        (model(INPUT, 'layer { parents: "x" weighted_sum {} }'), "0 `scaling_factors` for 1"),
        ("", "holds no"),
        ("a {" * 100_000, "32 levels of nesting"),
        ("layer {}" * 100_001, "100,000 layers"),
        (SCALE_LAYER[:-3], "damaged"),
        (LIMIT.encode(), "prototext"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_name_the_file_and_the_place(text, complaint, file):
    path = file(text)
    for load in (ew.load, ew.load_regions):
        with pytest.raises(FormatError, match=complaint) as caught:
            load(path)
        assert str(caught.value).startswith(str(path))


@pytest.mark.parametrize("suffix", [".prototext", ".pb"])
def test_random_damage_is_never_another_kind_of_error(suffix, file, tmp_path):
    text = model(INPUT, LIMIT, layer_text("s", "x limit x", "Select"))
    path = tmp_path / f"damaged{suffix}"
    ew.save(ew.load(file(text)), path)
    data, chance, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        place = chance.randrange(len(data))
        patch = bytes([chance.choice([*b'{}[]<>:,"\n', chance.randrange(256)])])
        path.write_bytes(data[:place] + patch + data[place + chance.choice([0, 1, 9, 9999]) :])
        try:
            ew.load_regions(path)
        except FormatError:
            refused += 1
    assert refused > 150

"""dlprimitives' operators and networks, against its own cases and its rules at kinks."""

import json
from collections import Counter
from itertools import groupby
from operator import itemgetter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eltwise as ew
from eltwise.formats import load, load_regions, save, survey
from eltwise.layers import Layer, Network
from tests.formats.helpers import POINTS, assert_computes_the_same, reloaded
from tests.helpers import ROOT, normal, snake

DATA = ROOT.parent / "shared/data/dlprimitives"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="dlprimitives' files are not at hand")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.json"


@pytest.fixture
def opened(path):
    def open_document(document, **options):
        path.write_text(json.dumps(document))
        return load(path, **options)

    return open_document


def operator(name, kind, inputs, output, **options):
    return {"name": name, "type": kind, "inputs": inputs, "outputs": [output], "options": options}


def network(*operators, outputs=("y",)):
    inputs = [{"shape": [2, 3]}, {"shape": [3], "name": "bias", "dtype": "half"}]
    return {"inputs": inputs, "operators": operators, "outputs": outputs}


BLOCK = network(
    operator("sum", "Elementwise", ["data", "bias"], "y", coef2=-2),
    operator("y", "Activation", ["y"], "y", activation="relu6"),
    operator("size", "Abs", ["data"], "cost"),
    outputs=["y", {"name": "cost", "loss_weight": 0.5}],
)


@needs_data
@pytest.mark.parametrize("device", ew.devices())
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("elementwise", 72),
        ("elementwise_forward", 54),
        ("activation", 5),
        ("hardtanh", 2),
        ("threshold", 2),
        ("abs", 1),
    ],
)
def test_its_own_cases_pass_through_layers(opened, name, count, device):
    document, checked = json.loads((DATA / f"test_case_{name}.json").read_bytes()), 0
    for test in document["tests"]:
        layer = opened({"type": document["operator"], "options": test["options"]}, device=device)
        with_values = (case for case in test["cases"] if "in_tensors" in case)
        for shapes, (first, *others) in groupby(with_values, itemgetter("in_shapes")):
            layer.release()
            layer.build(*shapes, training="in_diffs" in first)
            assert list(map(list, layer.output_shapes)) == first["out_shapes"]
            for case in (first, *others):
                # Each option compiles again, so accumulating is tried on a sample.
                _check_case(layer, case, accumulates=checked % 11 == 0)
                checked += 1
    assert checked == count


def _check_case(layer, case, accumulates):
    def arrays(key, shapes):
        pairs = zip(case[key], case[shapes], strict=True)
        return [np.float32(flat).reshape(shape) for flat, shape in pairs]

    def check(actual, expected):
        for one, other in zip(actual, expected, strict=True):
            allowed = case.get("eps", 1e-5) * max(other.std(), 1)
            assert_allclose(layer.context.download(one), other, rtol=0, atol=allowed, strict=True)

    inputs = [layer.context.upload(item) for item in arrays("in_tensors", "in_shapes")]
    y = layer.forward(*inputs)
    check([y], arrays("out_tensors", "out_shapes"))
    if "in_diffs" in case:
        g = layer.context.upload(*arrays("out_diffs", "out_shapes"))
        expected = arrays("in_diffs", "in_shapes")
        out = layer.backward(*inputs, grad=g)
        check(out, expected)
        if accumulates:
            layer.backward(*inputs, grad=g, output=y, out=out, accumulate=0.5)
            check(out, [1.5 * item for item in expected])


@needs_data
@pytest.mark.filterwarnings("ignore:.*operations")
@pytest.mark.parametrize("name", ["resnet18-b8", "mobilenet_v2-b8", "test_net"])
def test_its_networks_load_as_regions(name, rng):
    file = DATA / f"{name}.json"
    entries = json.loads(file.read_bytes())["operators"]
    ours = [item["name"] for item in entries if item["type"] in ("Elementwise", "Activation")]
    regions = load_regions(file)
    assert Counter(part.name for net in regions.values() for part, _ in net) == Counter(ours)
    assert len(survey(file).foreign) == len(entries) - len(ours)
    for net in regions.values():
        assert np.isfinite(net(*(normal(rng, 2, 5) for _ in net.inputs))).all()
    with pytest.raises(ew.FormatError, match=rf"{name}\.json: .*Convolution2D \(.*load_regions"):
        load(file)


@pytest.mark.parametrize(
    ("kind", "options", "values", "slopes"),
    [
        ("Abs", {}, [2, 1, 0, 1, 6], [-1, -1, 1, 1, 1]),
        ("Hardtanh", {}, [-1, -1, 0, 1, 1], [0, 1, 1, 1, 0]),
        ("Hardtanh", {"min_val": 1, "max_val": 0}, [1] * 5, [0] * 5),
        ("Threshold", {}, [0, 0, 0, 1, 1], [0] * 5),
        ("Threshold", {"threshold": 1}, [0, 0, 0, 0, 1], [0] * 5),
        ("Activation", {}, [-2, -1, 0, 1, 6], [1] * 5),
        ("Activation", {"activation": "relu"}, [0, 0, 0, 1, 6], [0, 0, 0, 1, 1]),
        ("Activation", {"activation": "relu6"}, [0, 0, 0, 1, 6], [0, 0, 0, 1, 0]),
    ],
)
def test_defaults_and_kinks_survive_both_formats(opened, path, kind, options, values, slopes):
    layer = opened({"type": kind, "options": options})
    twin = reloaded(layer, path)
    through_archive = reloaded(reloaded(layer, path.with_suffix(".eltwise")), path)
    x = np.array([-2, -1, 0, 1, 6], np.float16)
    for one in (layer, twin, through_archive):
        assert_array_equal(one(x), np.float16(values), strict=True)
        assert_array_equal(one.fused.backward(x, grad=1)[0], slopes)


def test_a_network_runs_in_place_and_is_written_back(opened, path, rng):
    net, x, bias = opened(BLOCK), normal(rng, 2, 3), normal(rng, 3)
    y, cost = net(x, bias)
    assert_array_equal(y, np.clip(x - 2 * bias, 0, 6))
    assert_array_equal(cost, abs(x))
    net.release()
    assert_computes_the_same(reloaded(net, path), net, x, bias)
    written = json.loads(path.read_bytes())
    assert written["outputs"] == BLOCK["outputs"]
    assert written["inputs"] == [
        {"name": "data", "dtype": "float", "shape": [2, 3]},
        BLOCK["inputs"][1],
    ]


def test_a_loss_weight_follows_its_output_to_another_place(opened, path):
    net = opened(BLOCK)
    net.outputs = net.outputs[::-1]
    save(net, path)
    written = json.loads(path.read_bytes())
    assert written["outputs"] == BLOCK["outputs"][::-1]
    assert written["operators"][-1]["outputs"] == ["cost"]


@pytest.mark.parametrize("output", [{"name": "cost", "loss_weight": 2}, "loss"], ids=str)
def test_a_loss_that_is_computed_in_place_stays_one(opened, path, output):
    name = output if isinstance(output, str) else output["name"]
    operators = operator(name, "Abs", ["data"], name), operator("b", "Abs", [name], name)
    save(opened(network(*operators, outputs=[output])), path)
    (written,) = json.loads(path.read_bytes())["outputs"]
    assert written == output
    assert ew.load(path).metadata["tensors"]["outputs"] == [name]


def test_a_misspelt_loss_weight_is_reported(opened):
    outputs = [{"name": "y", "loss_wieght": 2}]
    with pytest.warns(UserWarning, match="an output: 'loss_wieght'.*'loss_weight'"):
        opened(network(operator("e", "Abs", ["data"], "y"), outputs=outputs))


def test_a_lone_operator_keeps_the_names_of_its_tensors(opened, path):
    document = operator("e", "Threshold", ["p"], "q", threshold=2)
    save(opened(document), path)
    assert json.loads(path.read_bytes()) == document


def test_our_own_network_is_written_with_its_shapes(path):
    inner = Network("inner", ("a", "b"))
    inner.add(Layer("less", ew.subtract, alpha=3), "a", "b")
    inner.add(Layer("times", ew.multiply), "less", "a")
    net = Network("net", device="cpu")
    net.add(Layer("limit", ew.clamp, min=0, max=1), "x")
    net.add(inner, "limit", "x")
    with pytest.raises(ew.FormatError, match="a shape for each of the inputs"):
        save(net, path)
    with pytest.raises(ew.FormatError, match="`shapes` is 15"):
        save(net, path, shapes=15)
    assert_computes_the_same(reloaded(net, path, shapes=[(15,)]), net, POINTS[1:-2])
    net.build((4, 5), dtype="float16")
    save(net, path)
    assert json.loads(path.read_bytes())["inputs"] == [
        {"name": "x", "shape": [4, 5], "dtype": "half"}
    ]
    with pytest.raises(ew.FormatError, match=r"input 'x': .*float64"):
        save(net, path, dtype=np.float64)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Layer("f", ew.gelu), "no operator for gelu"),
        (Layer("f", ew.abs), "slope 1 at 0"),
        (Layer("f", ew.hardtanh), "slope 1 at a bound"),
        (Layer("f", ew.clamp, min=0, max=1, grad_at_bounds=False), "no operator for clamp"),
        (Layer("f", ew.clamp, min=0), "`max_val` would be None"),
        (Layer("f", ew.clamp, min=0, max=np.inf), "`max_val` would be inf"),
        (Layer("f", ew.add, other=2), "no operator for add"),
        (Layer("f", ew.subtract, inputs=("other", "x")), "no operator for subtract"),
        (Layer("f", snake, parameters={"alpha": np.ones(2)}), "no parameters"),
    ],
)
def test_what_it_cannot_express_is_named(path, layer, message):
    layer.metadata["dlprimitives"] = {"type": "Abs", "options": {}}  # which is not to be trusted
    with pytest.raises(ew.FormatError, match=rf"net\.json: layer 'f': .*{message}"):
        save(layer, path)


def test_text_as_people_save_it(tmp_path):
    text = """// a comment, with "quotes"
    {"name": "a//b,]", "type": "Threshold", // another
     "options": {"threshold": 2, // and a last comma
     },}"""
    path = tmp_path / "NET.JS"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    layer = load(path)
    assert (layer.name, layer.settings) == ("a//b,]", {"threshold": 2})
    path.write_text(text.replace("2", "two"))
    with pytest.raises(ew.FormatError, match=r"NET\.JS: it is not valid JSON .*line 3"):
        load(path)


def test_any_name_and_a_shape_with_points_will_do(opened):
    document = network(operator("my\u00a0abs", "Abs", [""], "y"))
    net = opened(document | {"inputs": [{"name": "", "shape": [2.0]}]})
    assert (net.inputs, net.outputs, net.metadata["tensors"]["inputs"]) == (
        ("_",),
        ("my_abs",),
        [""],
    )


def test_a_misspelt_option_is_reported_and_passed_over_as_dlprimitives_does(opened):
    with pytest.warns(UserWarning, match=r"net\.json: operator 'e'.*'operations'.*'operation'"):
        layer = opened({"name": "e", "type": "Elementwise", "options": {"operations": "max"}})
    assert layer.settings["op"] == "sum"


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (network(operator("e", "Activation", ["data"], "y", activation="gelu")), "'e'.*'gelu'"),
        (network(operator("e", "Threshold", ["data"], "y", threshold="1")), "'e'.*threshold"),
        (network(operator("e", "Elementwise", ["data"], "y")), "'e'.*takes 2"),
        (network(operator("e", "ElementWise", ["data"], "y")), "Did you mean 'Elementwise'"),
        (network(operator("e", "Abs", ["gone"], "y")), "'e'.*'gone'"),
        (network(operator("e", "Abs", ["data"], "bias")), "'e'.*only in place"),
        (network(operator("e", "Abs", ["data"], "z")), "the output 'y'"),
        (network(*[operator("e", "Abs", ["data"], "data")] * 2), "two operators called 'e'"),
        ({"operators": []}, "`inputs`"),
        ({"operator": "Abs", "tests": []}, "neither"),
        ([], "Expected `object`"),
    ],
)
def test_a_fault_is_named(opened, document, message):
    with pytest.raises(ew.FormatError, match=rf"net\.json: .*{message}"):
        opened(document)

"""The commands on model files."""

import json
from pathlib import Path

import numpy as np
import pytest

import eltwise as ew
from tests.formats.helpers import entries_of, write_zip
from tests.helpers import normal

pytestmark = pytest.mark.usefixtures("small_pieces")


@pytest.fixture
def alpha():
    """The parameter of block.eltwise, whose names are no identifiers."""
    alpha = np.linspace(1, 2, 5, dtype=np.float32)
    net = ew.Network("block", inputs=("in:0", "a=b"), device="cpu")
    net.add(ew.Layer("sum", ew.add), "in:0", "a=b")
    net.add(ew.Layer("../wave", ew.snake, parameters={"alpha": alpha}), "sum")
    ew.save(net, "block.eltwise")
    return alpha


@pytest.fixture
def mixed_model():
    """In dlprimitives' format: a matrix product between two element-wise parts."""

    def layer(name, kind, source, **options):
        wiring = {"inputs": [source], "outputs": [f"{name[:6]}_out"]}
        return {"name": name, "type": kind, **wiring, "options": options}

    operators = [
        layer("first", "Activation", "data", activation="relu"),
        layer("linear\x1b[2J", "InnerProduct", "first_out", outputs=3),
        layer("second", "Activation", "linear_out", activation="tanh"),
        layer("third", "Abs", "second_out"),
    ]
    model = {"inputs": [{"name": "data", "shape": [2, 3]}], "outputs": ["third_out"]}
    Path("net.JSON").write_text(json.dumps(model | {"operators": operators}), "utf-8-sig")


def test_a_network_runs_with_gradients_for_inputs_and_parameters(eltwise, alpha, rng):
    np.savez("data.npz", **{"in:0": (x := normal(rng, 31, 5))})
    eltwise("run block.eltwise data.npz a=b=0.5 --grad -o r.npz")
    s = x.astype(float) + 0.5
    expected = {
        ".._wave": s + np.sin(alpha * s) ** 2 / alpha,
        "grad_in:0": 1 + np.sin(2 * alpha * s),
        "grad_.._wave.alpha": (
            s * np.sin(2 * alpha * s) / alpha - (np.sin(alpha * s) / alpha) ** 2
        ).sum(0),
    }
    assert np.load("r.npz").files == list(expected)
    for name, array in np.load("r.npz").items():
        np.testing.assert_allclose(array, expected[name], atol=1e-5)


def test_a_parameter_can_be_replaced(eltwise, alpha):
    printed = eltwise("run block.eltwise in:0=1 a=b=0 ../wave.alpha=2")
    assert float(printed.split()[-1]) == pytest.approx(1 + np.sin(2) ** 2 / 2)


def test_a_network_is_explained_and_drawn(eltwise, alpha):
    assert "(summed over (3, 5))" in eltwise("explain block.eltwise --shape 3x5 --plot p.svg")
    assert Path("p.svg").stat().st_size


def test_inspect_lists_regions_and_other_layers(eltwise, mixed_model):
    summary, *rest = eltwise("inspect net.JSON").splitlines()
    assert summary.endswith("3 element-wise layers in 2 regions, and 1 other layer")
    assert rest == [
        "",
        "Region first: data -> first_out",
        "  first  Activation",
        "",
        "Region second: linear_out -> third_out",
        "  second  Activation",
        "  third   Abs",
        "",
        "Other layers",
        "  InnerProduct  1  linear\\x1b[2J",
    ]


def test_one_region_of_a_model_runs(eltwise, refused, mixed_model):
    assert "--region: first, second" in refused("run net.JSON data=1")
    assert "It has first, second" in refused("run net.JSON --region nope data=1")
    assert eltwise("run net.JSON --region first data=2") == "first_out = 2.\n"


@pytest.mark.parametrize("command", ["run", "explain", "inspect"])
def test_a_missing_or_damaged_model_is_refused(refused, command):
    Path("bad.eltwise").write_text("not an archive")
    Path("model.txt").write_text("{}")
    assert "absent.onnx: No such file" in refused(f"{command} absent.onnx")
    assert "bad.eltwise: " in refused(f"{command} bad.eltwise")
    assert "suffix does not tell its format" in refused(f"{command} model.txt")


def test_a_model_from_another_device_runs_on_the_cpu(eltwise):
    ew.save(ew.Layer("act", ew.relu), "act.mila", template_device="Metal")
    assert eltwise("run act.mila x=2") == "result = 2.\n"
    assert eltwise("run act.mila --region act x=2").endswith(" = 2.\n")


def test_a_model_without_connections_offers_its_regions(refused):
    net = ew.Network("net")
    net.add(ew.Layer("act", ew.relu), "x")
    ew.save(net, "net.mila")
    entries = entries_of("net.mila")
    del entries["network/eltwise.json"]
    write_zip("net.mila", entries)
    assert refused("run net.mila x=2").endswith("regions with --region: act.\n")


def test_outputs_that_were_changed_after_loading_keep_their_own_names(eltwise, mixed_model):
    net = ew.load_regions("net.JSON")["second"]
    net.outputs = ("second", "third")
    ew.save(net, "both.eltwise")
    assert eltwise("run both.eltwise linear_out=0") == "second = 0.\nthird = 0.\n"

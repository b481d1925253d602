"""An array that is given more than once is one parameter, with one gradient."""

import copy
import pickle

import numpy as np
import pytest

import eltwise as ew
from tests.layers.helpers import values


def _scale(name, weight):
    return ew.Layer(name, ew.multiply, parameters={"other": weight})


def _cube(device):
    """x * w³, with w in a layer and twice more in a nested network."""
    weight = np.full(3, 2.0)
    inner, network = ew.Network("inner"), ew.Network("net", device=device)
    inner.add(_scale("b", weight), "x")
    inner.add(_scale("c", weight), "b")
    network.add(_scale("a", weight), "x")
    del weight  # which a device's copy must not depend on
    network.add(inner, "a")
    return network


def _pickled(network, _):
    return pickle.loads(pickle.dumps(network))


def _reloaded(network, folder):
    ew.save(network, folder / "net.eltwise")
    return ew.load(folder / "net.eltwise")


@pytest.mark.parametrize(
    "route", [lambda net, _: net, lambda net, _: copy.deepcopy(net), _pickled, _reloaded]
)
def test_the_gradient_is_the_whole_and_a_new_array_reaches_every_use(context, route, tmp_path):
    network, x = route(_cube(context), tmp_path), context.upload(np.ones(3))
    assert (list(network.parameters), network.parameter_count) == (["a.other"], 3)
    assert values(network(x)).tolist() == [8] * 3
    network.backward(x, grad=x)
    assert values(network.gradients["a.other"]).tolist() == [12] * 3
    assert network["inner"]["c"].gradients["other"] is network.gradients["a.other"]
    assert network.memory_stats().total_bytes == 2 * 24
    network.parameters["a.other"] = np.full(3, 3.0)
    assert values(network(x)).tolist() == [27] * 3
    with pytest.raises(KeyError, match="first name"):
        network.gradients["inner.b.other"]


def test_a_networks_own_array_can_be_given_to_a_new_layer(context):
    network = _cube(None)
    network.set_context(context)
    network.add(_scale("d", network.parameters["a.other"]), "inner")
    assert list(network.parameters) == ["a.other"]


def test_one_layer_can_take_an_array_twice(tmp_path):
    weight, x = np.full(3, 2.0), np.ones(3)
    layer = ew.Layer("f", ew.parse("a * x + b**2"), parameters={"a": weight, "b": weight})
    for one in (
        layer,
        _reloaded(layer, tmp_path),
        *ew.load_regions(tmp_path / "net.eltwise").values(),
    ):
        assert one(x).tolist() == [6] * 3
        one.backward(x, grad=x)
        assert [item.tolist() for item in one.gradients.values()] == [[5] * 3]


def test_a_layer_that_was_built_alone_follows_the_tie():
    context, weight, x = ew.Context(), np.full(3, 2.0), np.ones(3)
    network, layer = ew.Network("net", device=context), _scale("b", weight)
    layer.set_context(context)
    layer(x)
    network.add(_scale("a", weight), "x")
    network.add(layer, "a")
    network.parameters["a.other"] = np.full(3, 5.0)
    layer(x)
    assert layer.backward(x, grad=x)[0].tolist() == [5] * 3


def test_releasing_one_user_of_a_parameter_leaves_the_others_gradient():
    network, x = _cube("cpu"), np.ones(3)
    network["a"](x)
    network["a"].backward(x, grad=x)
    network["inner"].release()
    assert network["a"].gradients["other"].tolist() == [1] * 3


@pytest.mark.parametrize("name", ["net.eltwise", "net.onnx"])
def test_assigning_one_array_to_two_parameters_does_not_tie_them_in_a_file(name, tmp_path):
    pytest.importorskip("onnx" if name.endswith("onnx") else "safetensors")
    network, x = ew.Network("net"), np.ones(3, np.float32)
    network.add(_scale("a", 2 * x), "x")
    network.add(_scale("b", 3 * x), "a")
    network.parameters["b.other"] = network.parameters["a.other"]
    ew.save(network, tmp_path / name)
    for twin in (ew.load(tmp_path / name), *ew.load_regions(tmp_path / name).values()):
        twin(x)
        twin.backward(x, grad=x)
        assert [item.tolist() for item in twin.gradients.values()] == [[2] * 3] * 2

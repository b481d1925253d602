"""Mila's archives, written here as Mila writes them, against PyTorch in float64."""

import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eltwise as ew
from eltwise.formats import load, load_regions, save, survey
from eltwise.layers import Layer, Network
from tests.formats.helpers import POINTS, assert_computes_the_same, entries_of, reloaded, write_zip


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.mila"


def component(kind="Gelu", config=None, folder="", **meta):
    usual = {"name": "act", "template_device": "CPU", "template_precision": 0, "version": 1}
    return {
        f"{folder}meta.json": usual | {"type": kind} | meta,
        f"{folder}config.json": config or {},
    }


def activation(function, **config):
    return component(
        "Activation", {"activation_type": function, **config}, template_function=function
    )


@pytest.mark.parametrize(
    ("entries", "reference"),
    [
        (component(config={"approximation_method": 1}), lambda f, x: f.gelu(x, approximate="tanh")),
        (component("Swiglu"), lambda f, x: f.silu(x[:5]) * x[5:]),
        (activation("None"), lambda f, x: x + 0),
        (
            activation("GELU", gelu_approximation="Exact"),
            lambda f, x: f.gelu(x, approximate="tanh"),
        ),
        (activation("ReLU"), lambda f, x: f.relu(x)),
        (activation("LeakyReLU"), lambda f, x: f.leaky_relu(x, 0.01)),
        (activation("LeakyReLU", leaky_relu_alpha=0.25), lambda f, x: f.leaky_relu(x, 0.25)),
        (activation("SiLU"), lambda f, x: f.silu(x)),
        (activation("Tanh"), lambda f, x: x.tanh()),
        (activation("Sigmoid"), lambda f, x: x.sigmoid()),
        (activation("Mish"), lambda f, x: f.mish(x)),
    ],
)
def test_each_component_is_read_and_written_back(path, entries, reference):
    torch = pytest.importorskip("torch")
    x = np.array([-200, -3, -1, -0.5, 0, 0, 0.25, 1, 4, 200])
    tensor = torch.tensor(x, requires_grad=True)
    expected = reference(torch.nn.functional, tensor)
    expected.sum().backward()
    layer = load(write_zip(path, entries))
    for one in (layer, reloaded(layer, path)):
        assert_allclose(one(x), expected.detach(), rtol=1e-13, atol=1e-15)
        assert_allclose(one.fused.backward(x, grad=1)[0], tensor.grad, rtol=1e-13, atol=1e-15)
    assert json.loads(entries_of(path)["meta.json"]) == entries["meta.json"]


def test_a_gelu_is_written_as_mila_writes_it(path):
    save(Layer("act", ew.gelu, approximate="tanh"), path, template_device="CUDA", dtype="bfloat16")
    assert entries_of(path) == {
        "meta.json": b'{\n  "name": "act",\n  "template_device": "CUDA",\n'
        b'  "template_precision": 2,\n  "type": "Gelu",\n  "version": 1\n}',
        "config.json": b'{\n  "approximation_method": 1\n}',
    }


def test_the_type_of_a_build_is_written(path):
    layer = Layer("act", ew.relu, device="cpu")
    layer.build((3,), dtype="float16")
    save(layer, path)
    assert json.loads(entries_of(path)["meta.json"])["template_precision"] == 1


def test_a_residual_scales_its_second_input_in_both_directions(path):
    layer = load(write_zip(path, component("Residual", {"scaling_factor": 0.5})))
    a, b = np.array([1.0]), np.array([4.0])
    assert (layer(a, b), *layer.fused.backward(a, b, grad=1)) == (3, 1, 0.5)


@pytest.mark.parametrize(
    ("entries", "options", "message"),
    [
        (component(version=2, template_device="TPU"), {}, "version is 2, and must be 1"),
        (component(version=1.0), {}, "Expected `int`, got `float`"),
        (component("Swiglu"), {"type": "Gelu"}, "type is 'Swiglu', and must be 'Gelu'"),
        (component(template_device="TPU"), {}, "device is 'TPU'"),
        (component(), {"template_device": "CUDA"}, "device is 'CPU', and must be 'CUDA'"),
        (component(template_precision=7), {}, "precision is 7"),
        (component(), {"dtype": np.float16}, "precision is 'float32', and must be 'float16'"),
        (component(config={"approximation_method": 0}), {}, "'Exact', and Mila has only Tanh"),
        (component("Residual", {"scaling_factor": 0}), {}, "must be positive"),
        (activation("SwiGLU"), {}, "function is 'SwiGLU'"),
    ],
)
def test_milas_checks(path, entries, options, message):
    with pytest.raises(ew.FormatError, match=rf"saved\.mila: component 'act': .*{message}"):
        load(write_zip(path, entries), **options)


def test_an_archive_for_another_device_loads_only_if_asked(path):
    write_zip(path, component(template_device="Metal"))
    with pytest.raises(ew.DeviceError, match="device='cpu'"):
        load(path)
    assert load(path, device="cpu").device == "cpu"


def test_a_misspelt_setting_is_reported(path):
    with pytest.warns(UserWarning, match="component 'act'.*Did you mean 'leaky_relu_alpha'"):
        load(write_zip(path, activation("LeakyReLU", leaky_alpha=0.2)))


def test_a_network_from_mila_gives_its_components_one_by_one(path):
    names = ["gpt.fc", "gpt.mlp", "gpt.res"]
    entries = {"network/meta.json": {"format_version": 1, "name": "gpt", "num_components": 3}}
    for index, name in enumerate(names):
        entry = {"index": index, "name": name, "path": f"components/{name}"}
        entries[f"network/component_{name}.json"] = entry
    entries |= component("Linear", folder="components/gpt.fc/", name="gpt.fc")
    entries["components/gpt.mlp/meta.json"] = {"type": "gpt.mlp", "version": 1, "child_count": 2}
    for name in ("a", "b"):
        entries |= component(folder=f"components/gpt.mlp/gpt.mlp.{name}/", name=f"gpt.mlp.{name}")
    write_zip(path, entries)
    assert list(load_regions(path)) == ["gpt.mlp.a", "gpt.mlp.b"]
    assert [step.name for step in survey(path).foreign] == ["gpt.fc", "gpt.res"]
    with pytest.raises(ew.FormatError, match=r"Linear \('gpt.fc'\).*load_regions"):
        load(path)


def test_a_composite_that_was_saved_alone_gives_its_children(path):
    entries = {"meta.json": {"type": "mlp", "version": 1, "child_count": 2}}
    entries |= component("Linear", folder="mlp.fc/", name="mlp.fc")
    write_zip(path, entries | component(folder="mlp.act/", name="mlp.act"))
    assert list(load_regions(path)) == ["mlp.act"]
    assert [step.kind for step in survey(path).foreign] == ["Linear"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_children_that_were_saved_over_each_other_are_not_guessed_at(path):
    with zipfile.ZipFile(write_zip(path, component()), "a") as archive:
        archive.writestr("meta.json", "{}")
    with pytest.raises(ew.FormatError, match=r"two entries called 'meta\.json'"):
        load(path)


def test_our_network_keeps_its_connections_and_one_without_them_is_not_guessed_at(path):
    inner = Network("inner")
    inner.add(Layer("act", ew.mish), "x")
    net = Network("net")
    net.add(Layer("z", ew.leaky_relu, negative_slope=0.2), "x")
    net.add(inner, "z")
    net.add(Layer("res", ew.add), "x", "inner")
    assert_computes_the_same(reloaded(net, path), net, POINTS)
    entries = entries_of(path)
    assert json.loads(entries["network/component_z.json"])["index"] == 2  # in order of name
    del entries["network/eltwise.json"]
    with pytest.raises(ew.FormatError, match="how its layers are connected"):
        load(write_zip(path, entries))


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (Layer("f", ew.gelu), {}, "only the form approximate='tanh'"),
        (Layer("f", ew.swiglu, interleaved=True), {}, "no component for swiglu"),
        (Layer("f", ew.add, alpha=-1), {}, "must be positive"),
        (Layer("f", ew.relu), {"dtype": "float64"}, "not in float64"),
        (Layer("0/f", ew.relu), {}, "does not allow the name"),
    ],
)
def test_what_it_cannot_express_is_named(path, layer, options, message):
    with pytest.raises(ew.FormatError, match=rf"saved\.mila: layer '{layer.name}': .*{message}"):
        save(layer, path, **options)

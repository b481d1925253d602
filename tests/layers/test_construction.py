"""Names, settings, parameters, contexts, descriptions and copies."""

import copy
import json
import pickle

import numpy as np
import pytest

import eltwise as ew
from tests.helpers import assert_same_bits, normal, run_python
from tests.layers.helpers import assert_close, block, on, scale, values


def test_layers_load_on_first_use_and_are_listed_before_it():
    code = """
        import sys
        assert {"Layer", "Network", "Context", "save", "NotBuiltError"} <= set(dir(ew))
        assert not {"eltwise.layers", "eltwise.formats"} & set(sys.modules)
        ew.Layer("act", ew.relu)(np.ones(3))
        assert "torch" not in sys.modules
        print(all(hasattr(ew, name) for name in ew.__all__), hasattr(ew, "Leyer"))
    """
    assert run_python(code) == "True False"


@pytest.mark.parametrize("name", ["/layer1/act:0", "0", "two words", "größe", "out", "lambda"])
def test_names_from_real_files_serve_for_layers_and_inputs(name):
    network = ew.Network(name, inputs=(name + " in", name + "_in", "grad"))
    network.add(ew.Layer(name, ew.fma), *network.inputs)
    arrays = [np.full(2, value) for value in (2.0, 3.0, 4.0)]
    assert network(*arrays).tolist() == [10, 10]
    assert network.backward(*arrays, grad=1.0, wrt=name + "_in")[0].tolist() == [2, 2]


@pytest.mark.parametrize("name", ["", "  ", "a\nb", "a\0", "x" * 1025, None, 3])
def test_a_bad_name_is_refused(name):
    for make in (
        lambda: ew.Layer(name, ew.relu),
        lambda: ew.Network(name),
        lambda: ew.Network("net", inputs=[name]),
        lambda: ew.Network("net", inputs=name),
    ):
        with pytest.raises((ew.ArgumentError, ew.ArgumentTypeError), match="name"):
            make()


ONES = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("op", "options", "complaint"),
    [
        (ew.gelu, {"approximate": "fast"}, "`approximate` is 'fast'"),
        (ew.gelu, {"aproximate": "tanh"}, "no `aproximate` in gelu"),
        (ew.gelu, {"dtype": "float16"}, "no `dtype`"),
        (ew.clamp, {"min": 2, "max": 1}, "min"),
        (ew.combine, {"coeffs": (1, 2, 3)}, "pair"),
        (ew.leaky_relu, {"negative_slope": "0.1"}, "`negative_slope` is a str"),
        (ew.leaky_relu, {"negative_slope": {}}, "`negative_slope` is a dict"),
        (ew.snake, {"alpha": ONES}, "Put it in `parameters`"),
        (ew.snake, {"parameters": {"alpha": 0.5}}, "number as a setting"),
        (ew.snake, {"parameters": {"alpha": ONES.astype(complex)}}, "complex128"),
        (ew.snake, {"parameters": {"alpha": np.ma.array(ONES)}}, "plain array"),
        (ew.snake, {"parameters": {"beta": ONES}}, "no `beta`"),
        (ew.snake, {"parameters": {"alpha": ONES}, "alpha": 1}, "more than one"),
        (ew.snake, {"inputs": "x"}, "nothing is given for `alpha`"),
        (ew.snake, {"parameters": [ONES]}, "`parameters` must map"),
        (ew.glu, {"inputs": ("x", "dim")}, "static"),
        (np.tanh, {}, "takes an op"),
    ],
)
def test_a_bad_setting_is_refused_at_construction(op, options, complaint):
    with pytest.raises(ew.EltwiseError, match=f"^act: .*{complaint}"):
        ew.Layer("act", op, **options)


def test_a_formula_that_cannot_be_traced_is_refused_at_construction():
    with pytest.raises(ew.TraceError, match="uses `if`"):
        ew.Layer("act", ew.fuse(lambda x: x if x > 0 else 0))


def test_each_kind_of_argument_can_be_an_input(rng):
    a, b, c = (normal(rng, 4) for _ in range(3))
    assert ew.Layer("l", ew.threshold, value=0.0).inputs == ("x", "threshold")
    assert_same_bits(ew.Layer("l", ew.swiglu, inputs=("up", "x"))(a, b), ew.swiglu(b, a))
    total = ew.fuse(lambda first, /, *rest, factor: factor * sum(rest, first))
    layer = ew.Layer("l", total, inputs=("first", "b", "c"), factor=2)
    assert_same_bits(layer(a, b, c), 2 * (a + b + c))
    both = ew.Layer("l", ew.fuse(lambda p, q: p & q))
    assert_same_bits(both(a > 0, b > 0), (a > 0) & (b > 0))
    assert_same_bits(ew.Layer("l", ew.negative, parameters={"x": a})(), -a)


def test_settings_are_plain_and_fixed():
    layer = ew.Layer("l", ew.combine, op="max", coeffs=[np.float32(0.5), 2])
    assert layer.settings == {"op": "max", "coeffs": (0.5, 2)}
    assert json.dumps(layer.settings) == '{"op": "max", "coeffs": [0.5, 2]}'
    with pytest.raises(ew.ArgumentTypeError, match="fixed"):
        layer.settings["op"] = "sum"


def test_a_changed_parameter_is_used_by_the_layer_and_its_network(context, rng):
    layer, network = scale(None, 4), ew.Network("net", device=context)
    network.add(layer, "x")
    x = on(context, rng, 4)
    before = values(network(x))
    network.parameters["scale.other"] *= 2
    assert_close(network(x), 2 * before)
    layer.parameters["other"] = np.full(4, 3, np.float32)
    assert_close(network(x), 3 * values(x))
    for wrong in (np.ones(5, np.float32), np.ones(4)):
        with pytest.raises(ew.ArgumentError, match="cannot become"):
            layer.parameters["other"] = wrong
    with pytest.raises(KeyError):
        layer.parameters["bias"] = ONES
    snapshot = network.numpy_parameters()
    network.parameters["scale.other"] *= 2
    assert snapshot["scale.other"].tolist() == [3] * 4


def test_a_context_is_owned_or_inherited(context):
    assert scale(context.device).context is not scale(context.device).context
    network = block(None)
    assert network["wave"].device is None
    network.set_context(context)
    assert network["wave"].context is context
    assert network["wave"].device == context.device


def test_a_missing_or_second_context_is_refused():
    with pytest.raises(ew.ContextError, match="no context"):
        scale(None).build((1024,))
    with pytest.raises(ew.ContextError, match="has a context already"):
        scale("cpu").set_context("cpu")
    with pytest.raises(ew.ContextError, match="would get a second"):
        ew.Network("net", device="cpu").add(scale("cpu"), "x")
    with pytest.raises(ew.ContextError, match="gets its context from block"):
        block(None)["sum"].set_context("cpu")
    with pytest.raises(ew.ContextError, match="its network, block"):
        block(None)["sum"](ONES, ONES)


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "opencl:99", ""])
def test_a_missing_device_is_refused(device):
    with pytest.raises(ew.DeviceError):
        scale(device)


def test_the_description_says_what_it_computes_and_its_state():
    outer = ew.Network("outer", device="cpu")
    outer.add(block(None, 3), "x", "x")
    assert str(outer).endswith("not built")
    outer.build((2, 3), training=True)
    assert str(outer).splitlines() == [
        "Network 'outer': network(x)",
        "  block = network(x, x)",
        "    sum = combine(x, skip, activation='relu', coeffs=(0.5, 2))",
        "    wave = snake(sum, alpha=<float32 (3,)>)",
        "    outputs: wave",
        "  outputs: block",
        "  device: cpu",
        "  training: float32 (2, 3) -> float32 (2, 3)",
    ]
    outer.metadata["description"] = "In its own words"
    assert str(outer) == "In its own words"


def _pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [ew.Network.copy, copy.copy, copy.deepcopy, _pickled])
def test_a_copy_gives_the_same_bits_and_shares_nothing(context, rng, duplicate):
    network, x = block(context, 8), on(context, rng, 2, 8)
    network["sum"].metadata["notes"] = ["kept"]
    expected = values(network(x, x))
    twin = duplicate(network)
    assert (twin.name, twin.device, twin.is_built) == ("block", context.device, False)
    assert twin.context is not context
    assert_same_bits(values(twin(x, x)), expected)
    twin.parameters["wave.alpha"] *= 2
    twin["sum"].metadata["notes"].append("more")
    assert_same_bits(values(network(x, x)), expected)
    assert network["sum"].metadata == {"notes": ["kept"]}


def test_a_copy_can_change_name_and_device_and_keeps_tied_parameters_tied(context, rng):
    network = ew.Network("net")
    network.add(ew.Layer("a", ew.add, parameters={"other": ONES}), "x")
    network.add(ew.Layer("b", ew.add, parameters={"other": ONES}), "a")
    twin = network.copy("twin", device=context).copy()
    assert (twin.name, twin.device, twin.parameter_count) == ("twin", context.device, 3)
    assert twin["a"].parameters["other"] is twin["b"].parameters["other"]
    home = ew.Network("home", device="cpu")
    home.add(twin.copy(device=None), "x")
    assert home(ONES).tolist() == [3, 3, 3]


class Doubled(ew.Network):
    def __init__(self):
        super().__init__("doubled")
        self.act = ew.Layer("act", ew.relu)
        self.add(self.act, "x")

    def __call__(self, x):
        return 2 * super().__call__(x)


@pytest.mark.parametrize("duplicate", [ew.Network.copy, copy.deepcopy, _pickled])
def test_a_copy_keeps_its_class_and_attributes(duplicate):
    twin = duplicate(Doubled())
    assert twin(ONES).tolist() == [2, 2, 2]
    assert twin.act is twin["act"]


def test_a_copy_of_a_part_is_free_and_the_parts_of_a_copy_are_not():
    network = block("cpu", 3)
    assert ew.Network("other").add(network["sum"].copy(device=None), "x", "x") == "sum"
    with pytest.raises(ew.ContextError, match="part of twin"):
        ew.Network("other").add(network.copy("twin", device=None)["sum"], "x", "x")

import itertools
import os

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eltwise as ew
from eltwise.errors import FormatError
from eltwise.op import CATALOGUE
from tests.formats.helpers import as_tuple
from tests.formats.onnx.models import kinds, model_file, run
from tests.formats.random_formulas import random_formula
from tests.helpers import normal, snake

SIZES = [0, 1e-6, 0.1, 0.3, 0.5, 0.9, 1, 1.5, 2.5, 3, 6, 8, 17, 70, 1000, 1e30, np.inf]
POINTS = [*SIZES, *(-float(size) for size in SIZES), np.nan]
FEW = [-np.inf, -2.5, -1, -0.0, 0.0, 0.3, 1, 2, np.nan]
SETTINGS = {
    "clamp": [
        {"min": -1, "max": 2},
        {"min": np.nan, "max": 1},
        {"min": 0},
        {"max": 1, "grad_at_bounds": False},
    ],
    "gelu": [{"approximate": form} for form in ("none", "tanh", "sigmoid")],
    "divide": [{"rounding_mode": mode} for mode in (None, "trunc", "floor")],
    "combine": [{}, {"op": "max", "coeffs": (2, -1), "activation": "relu6"}],
    "leaky_relu": [{}, {"negative_slope": 0}],
    "elu": [{}, {"alpha": 0.3}],
    "celu": [{"alpha": 0.5}, {"alpha": -3}],
    "softplus": [{}, {"beta": 3}],
    "round": [{}, {"decimals": 1}],
    "pow": [{}, {"exponent": 3}, {"exponent": -2}, {"exponent": 0}],
    "swiglu": [{}, {"limit": 2, "interleaved": True}, {"inputs": ("x", "up")}],
}
CASES = [(n, each) for n in CATALOGUE if n != "nextafter" for each in SETTINGS.get(n, [{}])]


def assert_runs_alike(component, inputs, path, *, rtol=1e-5, atol=1e-6):
    expected = as_tuple(component(*inputs))
    ew.save(component, path)
    for result, wanted in zip(run(path, *inputs), expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        assert_allclose(result, wanted, rtol=rtol, atol=atol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "settings"), CASES, ids=str)
def test_built_ins_give_our_values_in_onnxruntime(name, settings, dtype, tmp_path):
    layer = ew.Layer("a", CATALOGUE[name], device="cpu", **settings)
    count = len(layer.inputs)
    points = itertools.product(POINTS, *[FEW] * (count - 1))
    inputs = [np.array(axis, dtype) for axis in zip(*points, strict=True)]
    if name.endswith("glu") and count == 1:
        inputs = [np.array(list(itertools.product(POINTS, FEW[1:])), dtype)]
    eps = np.finfo(dtype).eps
    atol = 8 * eps
    if name == "swiglu" and dtype is np.float32:
        # onnxruntime's Sigmoid is off by up to eps until it is 0 at -18, and x * up scales that.
        inputs = [np.where(np.isinf(array), 2.5, array) for array in inputs]
        atol = 18 * 2.5 * eps
    assert_runs_alike(layer, inputs, tmp_path / "a.onnx", rtol=32 * eps, atol=atol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["expm1", "log1p", "erfc", "erfinv", "sinh", "tanhshrink", "log2"])
def test_what_onnx_lacks_keeps_its_relative_accuracy(name, dtype, tmp_path):
    x = np.geomspace(1e-9, 9, 500).astype(dtype)
    layer, rtol = ew.Layer("a", CATALOGUE[name], device="cpu"), 16 * np.finfo(dtype).eps
    assert_runs_alike(layer, [np.concatenate([x, -x])], tmp_path / "a.onnx", rtol=rtol, atol=0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("relu(x + y)", ["Add", "Relu"]),
        ("gelu(-x) * y", ["Neg", "Max", "Gelu", "Mul"]),
        ("leaky_relu(x, 0.2) + clamp(x, 0, 1)", ["LeakyRelu", "Clip", "Add"]),
        ("elu(x) * sqrt(2 / pi)", ["Elu", "Mul"]),
    ],
)
def test_onnx_operators_are_used_where_they_exist(text, expected, tmp_path):
    ew.save(ew.Layer("a", ew.parse(text)), tmp_path / "a.onnx", rank=2)
    assert kinds(tmp_path / "a.onnx") == expected


@pytest.mark.parametrize(
    "formula",
    [
        snake,
        ew.grad(snake, "alpha"),
        ew.grad(ew.grad(lambda x, y: ew.mish(x) * ew.gelu(y * x))),
        ew.grad(lambda x, y: 2 * x + y),  # a constant, with the shape of both
        lambda x, y: (x, x + y, x + y, x > y, ew.where(x > 0, x < y, y < 1)),
        lambda x, y: (x * y).astype("float16").astype("float32") - x * y,
        lambda x, y: ew.split(ew.split(ew.tanh(x) + y, 2)[1], 3, interleaved=True)[2],
        lambda x, y: ew.split(x * y, 2, axis=0),
        lambda x, y: ew.floor(ew.log2(ew.exp2(ew.round(9 * x)))) * y,
    ],
)
def test_own_formulas(formula, rng, tmp_path):
    layer = ew.Layer("f", ew.fuse(formula), device="cpu")
    inputs = [normal(rng, 4, 1, 6), 1 + abs(normal(rng, 5, 6))]
    assert_runs_alike(layer, inputs, tmp_path / "f.onnx", atol=1e-5)


@pytest.mark.parametrize("types", [("f2", "f2"), ("f2", "f4"), ("f4", "i8"), ("?", "f8")], ids=str)
def test_types(types, rng, tmp_path):
    layer = ew.Layer("f", ew.parse("silu(x) * y + (x > 0.1)"), device="cpu")
    inputs = [(3 * normal(rng, 50)).astype(dtype) for dtype in types]
    assert_runs_alike(layer, inputs, tmp_path / "f.onnx", rtol=1e-3)


def test_bfloat16(rng, tmp_path):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    x = normal(rng, 9, dtype=bfloat16)
    layer = ew.Layer("f", snake, device="cpu", parameters={"alpha": x[::-1].copy()})
    y = layer(x)
    ew.save(layer, tmp_path / "f.onnx")
    onnx.checker.check_model(tmp_path / "f.onnx", full_check=True)
    assert_array_equal(ew.load(tmp_path / "f.onnx")(x), y, strict=True)


@pytest.fixture
def block(rng):
    inner = ew.Network("inner", inputs=("h",))
    inner.add(ew.Layer("wave", snake, parameters={"alpha": 1 + abs(normal(rng, 3, 1))}), "h")
    inner.add(ew.Layer("leak", ew.prelu, parameters={"weight": normal(rng, 3)}), "wave")
    network = ew.Network("block", inputs=("x", "skip"), outputs=("gated", "sum"), device="cpu")
    network.add(ew.Layer("sum", ew.combine, activation="tanh"), "x", "skip")
    network.add(inner, "sum")
    network.add(ew.Layer("gated", ew.swiglu), "inner")
    return network


def test_a_nested_network_with_parameters(block, rng, tmp_path):
    path = tmp_path / "block.onnx"
    assert_runs_alike(block, [normal(rng, 1, 3, 8), normal(rng, 3, 8)], path)
    graph = onnx.load(path).graph
    assert [info.name for info in (*graph.input, *graph.output)] == ["x", "skip", "gated", "sum"]
    assert graph.initializer[0].name == "inner.wave.alpha"
    larger = [normal(rng, 7, 3, 20), normal(rng, 1, 20)]
    assert_allclose(run(path, *larger)[0], block(*larger)[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("shape", [(6,), (2, 6), (2, 1, 3, 6)])
def test_a_network_that_is_not_built_takes_any_rank(shape, rng, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    network = ew.Network("block", inputs=("x", "skip"), device="cpu")
    network.add(ew.Layer("sum", ew.combine, activation="relu"), "x", "skip")
    network.add(ew.Layer("wave", snake, parameters={"alpha": 1 + abs(normal(rng, 6))}), "sum")
    network.add(ew.Layer("gated", ew.swiglu), "wave")
    ew.save(network, tmp_path / "first.onnx")
    ew.save(ew.load(tmp_path / "first.onnx"), path := tmp_path / "second.onnx")
    inputs = {name: normal(rng, *shape) for name in network.inputs}
    (result,) = runtime.InferenceSession(path).run(None, inputs)
    for found in (result, ew.load(path)(*inputs.values())):
        assert_allclose(found, network(*inputs.values()), rtol=1e-5, atol=1e-5, strict=True)


def test_a_region_is_written_with_the_types_and_ranks_of_its_file(rng, tmp_path):
    text = "(double[2, 3] x, bool[3] c) => (double[2, 3] y) { s = Softmax(x) y = Where(c, s, x) }"
    (region,) = ew.load_regions(model_file(tmp_path, text)).values()
    ew.save(region, path := tmp_path / "region.onnx")
    inputs = np.array([True, False, True]), *rng.standard_normal((2, 2, 3))
    assert_array_equal(run(path, *inputs)[0], np.where(*inputs), strict=True)


@pytest.mark.parametrize("op", [ew.multiply, ew.prelu])
def test_a_tied_parameter_stays_one_array(op, rng, tmp_path):
    network, weight = ew.Network("tied", device="cpu"), {op.formula.named[1]: normal(rng, 3)}
    network.add(ew.Layer("first", op, parameters=weight), "x")
    network.add(ew.Layer("second", op, parameters=weight), "first")
    assert_runs_alike(network, [normal(rng, 2, 3, 3)], tmp_path / "tied.onnx")
    assert len(network.parameters) == len(ew.load(tmp_path / "tied.onnx").parameters) == 1


def test_what_was_written_is_read_and_written_again(block, rng, tmp_path):
    inputs = [normal(rng, 2, 3, 8), normal(rng, 3, 8)]
    expected = block(*inputs)
    ew.save(block, tmp_path / "first.onnx")
    ew.save(ew.load(tmp_path / "first.onnx"), tmp_path / "second.onnx")
    again = ew.load(tmp_path / "second.onnx")
    assert sum(value.size for value in again.parameters.values()) == 6
    for result, wanted in zip(again(*inputs), expected, strict=True):
        assert_allclose(result, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("op", "options", "complaint"),
    [
        (ew.parse("2 * nextafter(x, y)"), {"rank": 1}, "layer 'a': ONNX cannot express nextafter"),
        (ew.swiglu, {"rank": 0}, "no axis -1"),
        (ew.prelu, {}, "each channel.*Build or call it first.*rank=4"),
        (ew.relu, {"rank": "2"}, "`rank` is '2'"),
        (ew.relu, {"rank": 1, "dtype": "complex64"}, "complex64"),
    ],
)
def test_what_cannot_be_expressed_is_named(op, options, complaint, tmp_path):
    with pytest.raises(FormatError, match=complaint):
        ew.save(ew.Layer("a", op), tmp_path / "a.onnx", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(int(os.environ.get("ELTWISE_TEST_SEEDS", 12))))
def test_random_formulas(seed, rng, tmp_path):
    layer = ew.Layer("f", ew.parse(random_formula(seed)), device="cpu")
    inputs = [normal(rng, 20, 1), normal(rng, 9)]
    assert_runs_alike(layer, inputs, tmp_path / "f.onnx", atol=1e-5)
    assert_allclose(ew.load(tmp_path / "f.onnx")(*inputs), layer(*inputs), rtol=1e-5, atol=1e-5)


def test_a_byte_swapped_parameter_keeps_its_values(tmp_path):
    layer = ew.Layer("f", ew.multiply, parameters={"other": np.array([2, 3], ">f4")})
    ew.save(layer, tmp_path / "f.onnx")
    assert ew.load(tmp_path / "f.onnx")(np.ones(2, np.float32)).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        (("cos", "sin"), {"c": 1, "s": 0}),
        (("cos",), {"c": 1}),
        (("cos", "more"), {"c": 1, "more": 5}),
        (("more", "cos"), {"s": 5, "c": 1}),
    ],
)
def test_the_name_of_a_loaded_output_stays_with_its_result(tmp_path, outputs, expected):
    path, network = tmp_path / "net.onnx", ew.Network("net")
    network.add(ew.Layer("s", ew.sin), "x")
    network.add(ew.Layer("c", ew.cos), "x")
    ew.save(network, path)
    loaded = ew.load(path)
    loaded.add(ew.Layer("more", ew.add, other=5), "sin")
    loaded.outputs = outputs
    ew.save(loaded, path)
    twin = ew.load(path)
    results = np.ravel(twin(np.zeros(1, np.float32))).tolist()
    assert dict(zip(twin.metadata["tensors"]["outputs"], results, strict=True)) == expected

import random

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import eltwise as ew
from eltwise.errors import FormatError
from tests.formats.helpers import as_tuple
from tests.formats.onnx.models import model_file, run, with_all_tensors
from tests.helpers import normal

X = np.float32([-2, -0.5, 0, 0.5, 1, 3])
ONE = "(float[6] x) => (float[6] y)"


def number(value):
    return np.array(value, np.float32)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Clip<min=-1.0, max=0.75>(x)", 10),
        ("y = Clip(x, two, half)", 20),  # crossed bounds give max
        ("y = Clip(x, , half)", 20),
        ("y = Div(two, x)", 20),
        ("r = Sqrt(two)  c = Identity(r)  y = Sub(c, x)", 20),
        ("c = Less(x, half)  y = Where(c, two, half)", 20),
        ("c = Less(two, half)  y = Where(c, two, x)", 20),
        ("n = Constant<value_int=3>()  y = Pow(x, n)", 20),
        ("n = Constant<value_int=3>()  f = CastLike(n, x)  y = Mean(f, x, w)", 20),
        ("c = Equal(x, half)  y = Cast<to=1>(c)", 20),
        ("y = PRelu(x, w)", 20),
        ("y, mask = Dropout(x, half)", 20),
        ("e = Exp(w)  y = Mul(e, x)", 20),
        ("y = Identity(w)", 20),
        ("h = Cast<to=10>(w)  f = Cast<to=1>(h)  y = Add(x, f)", 20),
    ],
)
def test_constants_and_older_forms(body, opset, tmp_path):
    constants = {"two": number(2), "half": number(0.5), "w": X[::-1] / 7}
    path = model_file(tmp_path, f"{ONE} {{ {body} }}", opset, **constants)
    assert_allclose(ew.load(path)(X), run(path, X)[0], rtol=1e-6, strict=True)


def test_a_weight_with_two_readers_stays_one_parameter(tmp_path):
    network = ew.load(model_file(tmp_path, f"{ONE} {{ a = Mul(x, w)  y = Mul(a, w) }}", w=X + 1))
    (weight,) = network.parameters.values()
    assert_allclose(network.fused.backward(X, weight, grad=1)[1], 2 * X * weight)


def test_regions_that_share_a_weight_each_hold_it(tmp_path):
    body = "a = Mul(x, w)  s = Softmax(a)  b = Add(s, w)  y = Div(b, w)"
    first, second = ew.load_regions(model_file(tmp_path, f"{ONE} {{ {body} }}", w=X + 9)).values()
    assert (first.inputs, first.result_count, second.inputs) == (("x",), 1, ("s",))
    (one,), (other,) = first.parameters.values(), second.parameters.values()
    assert np.shares_memory(one, other)
    assert_allclose(second(X), (X + one) / one)


def test_integer_arithmetic_and_other_domains_are_foreign(tmp_path):
    body = "s = Shape(x)  t = Add(s, s)  a = Tanh(x)  b = Tile(a, t)  y = own.Relu(b)"
    path = model_file(tmp_path, f"(float[6] x) => (float[N] y) {{ {body} }}")
    with pytest.raises(FormatError, match=r"Add \('t'\).*own.Relu \('y'\).*load_regions"):
        ew.load(path)
    assert list(ew.load_regions(path)) == ["a"]


def test_a_tensor_that_only_a_subgraph_reads_leaves_its_region(tmp_path):
    branch = "b () => (float[6] out) { out = Abs(a) }"
    body = f"a = Exp(x)  i = If<then_branch={branch}, else_branch={branch}>(c)  y = Add(a, i)"
    path = model_file(tmp_path, f"(float[6] x, bool c) => (float[6] y) {{ {body} }}")
    regions = ew.load_regions(path)
    assert [region.inputs for region in regions.values()] == [("x",), ("a", "i")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_the_regions_of_an_exported_model(dynamo, rng, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    nn = torch.nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolve, self.mix = nn.Conv1d(4, 4, 3, padding=1), nn.Linear(8, 16)
            self.leak, self.alpha = nn.PReLU(4), nn.Parameter(torch.rand(4, 1) + 0.5)

        def forward(self, x):
            x = nn.functional.hardswish(self.leak(self.convolve(x)) + x)
            x = x + torch.sin(self.alpha * x) ** 2 / self.alpha
            gate, up = self.mix(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)).split(
                8, -1
            )
            scores = (nn.functional.gelu(gate) * up).masked_fill(x < 0, -1e9)
            return scores.softmax(-1).clamp(min=0.01)

    x, path = normal(rng, 2, 4, 8), tmp_path / "real.onnx"
    torch.manual_seed(0)
    torch.onnx.export(Model().eval(), (torch.from_numpy(x),), path, dynamo=dynamo, verbose=False)
    probe = with_all_tensors(onnx.load(path))
    values = dict(zip((info.name for info in probe.graph.output), run(probe, x), strict=True))
    values[probe.graph.input[0].name] = x

    regions = ew.load_regions(path)
    assert len(regions) == 4
    for region in regions.values():
        tensors = region.metadata["tensors"]
        results = as_tuple(region(*map(values.get, tensors["inputs"])))
        for name, result in zip(tensors["outputs"], results, strict=True):
            assert_allclose(result, values[name], rtol=1e-5, atol=1e-6, strict=True)


def with_external_weight(folder, location, **entries):
    folder.mkdir(exist_ok=True)
    path = model_file(folder, f"{ONE} {{ y = Add(x, w) }}", w=X)
    model = onnx.load(path)
    (weight,) = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_in_the_folder_is_read(tmp_path, monkeypatch):
    (tmp_path / "w.bin").write_bytes(bytes(8) + X.tobytes() + bytes(8))
    with_external_weight(tmp_path, "w.bin", offset=8, length=24)
    monkeypatch.chdir(tmp_path)
    assert ew.load("model.onnx")(X).tolist() == (2 * X).tolist()


@pytest.mark.parametrize(
    "location", ["../w.bin", "{}/w.bin", "link", "up/w.bin", "../inner2/w.bin"]
)
def test_external_data_outside_the_folder_is_never_read(location, tmp_path):
    path = with_external_weight(tmp_path / "inner", location.format(tmp_path), basepath=tmp_path)
    (tmp_path / "inner2").mkdir()
    for folder in (tmp_path, tmp_path / "inner2"):
        X.tofile(folder / "w.bin")
    (path.parent / "link").symlink_to(tmp_path / "w.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(FormatError, match=r"model.onnx: node 'y'.*'w'.*outside the model's folder"):
        ew.load(path)


@pytest.mark.parametrize(
    ("location", "entries", "complaint"),
    [
        ("gone.bin", {}, "missing"),
        ("w.bin", {"length": 20}, "cannot be read"),
        ("w.bin", {"offset": "x"}, "cannot be read"),
        ("w.bin", {"length": 2**40}, "limit"),
    ],
)
def test_damaged_external_data(location, entries, complaint, tmp_path):
    X.tofile(tmp_path / "w.bin")
    with pytest.raises(FormatError, match=f"node 'y'.*{complaint}"):
        ew.load(with_external_weight(tmp_path, location, **entries))


def test_the_weights_of_foreign_nodes_are_not_read(tmp_path):
    path = with_external_weight(tmp_path, "gone.bin")
    model = onnx.load(path, load_external_data=False)
    model.graph.node[0].input[1] = "product"
    model.graph.node.insert(0, onnx.helper.make_node("MatMul", ["x", "scaled"], ["product"]))
    model.graph.node.insert(0, onnx.helper.make_node("Neg", ["w"], ["scaled"]))
    path.write_bytes(model.SerializeToString())
    assert list(ew.load_regions(path)) == ["y"]


@pytest.mark.parametrize(
    ("body", "opset", "complaint"),
    [
        ("y = LeakyRelu<alpah=0.1>(x)", 20, "node 'y'.*alpah"),
        ("y = LeakyRelu<alpha=1>(x)", 20, "node 'y'.*alpha"),
        ('y = Gelu<approximate="sigmoid">(x)', 20, "node 'y'.*`approximate`"),
        ("y = Gelu(x)", 19, "node 'y'.*Gelu"),
        ("y = Add(x)", 20, "node 'y'.*input size"),
        ("d = Cast<to=11>(x)  y = Add(x, d)", 20, "node 'y'.*float32 and float64"),
        ("y = Not(x)", 20, "node 'y'.*float32"),
        ("y = Add(x, z)", 20, "'y'.*'z'"),
        ("y = Relu(a)  a = Relu(x)", 20, "'y'.*'a'"),
        ("y = Add(x, x)", 6, "node 'y'.*before opset 7"),
        ("y = Relu(x)  y = Exp(x)", 20, "node 'y'.*another tensor"),
        ("y = Relu(x)", 999, "opset is 999"),
    ],
)
def test_mistakes_name_the_file_and_the_node(body, opset, complaint, tmp_path):
    path = model_file(tmp_path, f"{ONE} {{ {body} }}", opset)
    for load in (ew.load, ew.load_regions):
        with pytest.raises(FormatError, match=f"model.onnx: .*{complaint}"):
            load(path)


def test_damage_is_never_another_kind_of_error(tmp_path):
    body = """
        c = Constant<value=float {2}>()  a = Pow(x, c)  b = Elu<alpha=0.5>(a)  h = Cast<to=1>(b)
        p, q = Split<num_outputs=2>(h)  m = Mul(p, q)  s = Softmax(m)  y = PRelu(s, w)
    """
    path = model_file(tmp_path, f"(float[6] x) => (float[3] y) {{ {body} }}", w=X[:3])
    data, chance = path.read_bytes(), random.Random(0)
    for length in range(data.index(b"Softmax")):
        path.write_bytes(data[:length])
        with pytest.raises(FormatError):
            ew.load_regions(path)
    refused = 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.choice([0, 1, 9, chance.randrange(256)])
        path.write_bytes(damaged)
        try:
            ew.load_regions(path)
        except FormatError:
            refused += 1
    assert refused > 200

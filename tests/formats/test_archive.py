"""What goes into an `.eltwise` archive comes back with the same bits."""

import copy
import enum
import itertools
import json
import os
import pickle
import random

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import eltwise as ew
from eltwise.errors import ArgumentTypeError, DeviceError, FormatError
from eltwise.formats import load, load_regions, save
from eltwise.formats.archive.capture import captured
from eltwise.formats.archive.formulas import SavedFormula, stand_ins
from eltwise.graph.node import leaves
from eltwise.graph.primitives import with_slopes
from eltwise.graph.serial import follow, recipe_of
from eltwise.graph.symbol import Symbol
from eltwise.graph.trace import trace
from eltwise.layers import Layer, Network
from eltwise.op import CATALOGUE
from tests.formats import version1
from tests.formats.helpers import (
    FLOATS,
    POINTS,
    assert_computes_the_same,
    entries_of,
    reloaded,
    write_zip,
)
from tests.helpers import assert_same_bits, normal, run_python, snake

KINDS = ["float64", "float32", "float16", "bfloat16", "bool", "weak", "number"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.eltwise"


def manifest(path):
    return json.loads(entries_of(path)["model.json"])


def test_a_formula_loads_in_a_process_that_has_never_seen_it(path, rng, tmp_path):
    net, x = version1.network(), normal(rng, 20, 6)
    save(net, path)
    np.save(tmp_path / "x.npy", x)
    printed = run_python(f"""
        from eltwise.formats import load
        net, x = load({str(path)!r}), np.load({str(tmp_path / "x.npy")!r})
        for item in (net(x), *net.fused.backward(x, *net.parameters.values(), grad=1)):
            print(item.tobytes().hex())
    """)
    expected = (net(x), *net.fused.backward(x, version1.ALPHA, grad=1))
    assert printed.split() == [item.tobytes().hex() for item in expected]


def _by_type(x, w):
    return x * w if x.dtype == np.float16 else x + w + x.dtype.eps


FORMULAS = {
    "comparisons": lambda x, w: ew.where(x > 0.1, w, ew.maximum(x, 0.1)),
    "own types": lambda x, w: ((x / 3).astype(x.dtype) * 3 - x, ew.nextafter(w, 9)),
    "a branch on the type": _by_type,
    "stated slopes": lambda x, w: with_slopes(ew.sign(x), (x, w)) + ew.detach(w) * ew.relu(w),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_means_the_same_in_every_type(path, name):
    layer = Layer("f", ew.fuse(FORMULAS[name]))
    twin = reloaded(layer, path)
    for one, other in [*zip(FLOATS, FLOATS, strict=True), (np.float16, np.float32)]:
        assert_computes_the_same(twin, layer, POINTS.astype(one), POINTS[::-1].astype(other))


def _traced(function, signature):
    arguments = stand_ins(signature)
    try:
        names = dict.fromkeys(leaves(arguments, "array"), "x")
        outputs = trace("f", lambda: function(*map(Symbol, arguments)), names).outputs
    except (TypeError, ValueError):
        return None
    return follow(recipe_of(outputs, arguments), arguments)


def test_every_built_in_inside_a_formula_gives_the_same_graph_for_all_types():
    for name, op in CATALOGUE.items():
        names = ["x", "min", "max"] if name == "clamp" else op.formula.required
        saved = SavedFormula(captured(name, op, len(names), len(names)), names, {})
        for signature in itertools.product(KINDS, repeat=len(names)):
            assert _traced(saved, signature) == _traced(op, signature), (name, signature)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ELTWISE_TEST_SEEDS", "4"))))
def test_a_random_formula_gives_the_same_graph_or_refuses(seed):
    chance = random.Random(seed)
    ops = chance.choices([op for op in CATALOGUE.values() if op is not ew.clamp], k=4)
    picks = [chance.choices(range(5 + i), k=len(op.formula.required)) for i, op in enumerate(ops)]

    def formula(*arrays):
        values = [*arrays, 0.1]
        for op, positions in zip(ops, picks, strict=True):
            values.append(op(*(values[position] for position in positions)))
        return tuple(values[5:])

    if _traced(formula, ["float32"] * 4) is None:
        pytest.skip("a gated unit was given a number")
    saved = SavedFormula(captured("f", formula, 2, 4), "abcd", {})
    for kinds in (KINDS[:4], KINDS):
        for signature in [chance.choices(kinds, k=4) for _ in range(50)]:
            found = _traced(saved, signature)
            assert found == _traced(formula, signature) or (found is None and kinds is KINDS)


def test_most_formulas_need_one_graph(path):
    save(Layer("f", snake), path)
    (formula,) = manifest(path)["formulas"]
    assert len(formula["graphs"]) == 1


def test_conditions_integers_and_tensors_work_as_before(path, rng):
    torch = pytest.importorskip("torch")
    masked = ew.fuse(lambda x, keep: ew.where(keep & (x > 0), x * 0.1, 2))
    layer = Layer("f", masked, parameters={"keep": POINTS < 4})
    twin = reloaded(layer, path)
    for x in (POINTS, np.arange(15, dtype=np.int8), np.arange(15)):
        assert_same_bits(twin.fused(x, POINTS < 4), layer.fused(x, POINTS < 4))
    with pytest.raises(ArgumentTypeError, match=r"not saved for .*float64, float64"):
        twin.fused(POINTS, POINTS)
    twin = reloaded(Layer("f", snake), path)
    x, alpha = torch.linspace(-2, 2, 9).half(), torch.tensor(0.3, dtype=torch.float64)
    assert torch.equal(twin.fused(x, alpha), snake(x, alpha))


def test_types_that_were_too_many_to_try_are_refused_and_never_guessed(path):
    op = ew.fuse(lambda a, b, c, d, e: sum(x * x.dtype.eps for x in (a, b, c, d, e)))
    layer = Layer("f", op)
    twin = reloaded(layer, path)
    assert_computes_the_same(twin, layer, *[POINTS.astype(np.float16)] * 4, POINTS)
    with pytest.raises(ArgumentTypeError, match="not saved for"):
        twin.fused(*(POINTS.astype(dtype) for dtype in [*FLOATS[::-1], np.float32]))


def test_settings_of_any_kind_become_part_of_the_graph(path):
    op = ew.fuse(lambda x, f, n, k=0.3: f(x) ** n * k, static=("f", "n"))
    net = Network("n")
    net.add(Layer("a", op, f=ew.tanh, n=2), "x")
    net.add(Layer("b", op, f=ew.tanh, n=2), "a")
    net.add(Layer("c", op, f=ew.exp, n=3, k=-0.0), "b")
    net.add(Layer("d", ew.grad(ew.parse("silu(u) * v"), "u")), "c", "a")
    net.add(Layer("e", ew.fuse(lambda *xs: sum(xs)), inputs=("1st", "2nd")), "d", "b")
    assert_computes_the_same(reloaded(net, path), net, POINTS)
    assert len(manifest(path)["formulas"]) == 4


def test_a_formula_keeps_its_settings_and_takes_no_others(path):
    op = ew.fuse(lambda x, f, pair, mode: f(x) * pair[0] + pair[1], static="f")
    layer = Layer("f", op, f=ew.tanh, pair=(2, np.inf), mode="fast")
    twin = reloaded(layer, path).copy()
    assert twin.settings == {"pair": (2, np.inf), "mode": "fast"}
    assert_same_bits(twin.op(POINTS), layer(POINTS))
    with pytest.raises(ew.ArgumentError, match="saved with mode='fast'"):
        Layer("g", twin.op, mode="slow")


def test_a_built_in_with_a_setting_that_json_lacks_is_saved_as_a_graph(path):
    layer = Layer("f", ew.gelu, approximate=enum.StrEnum("Form", "tanh").tanh)
    assert_computes_the_same(reloaded(layer, path), layer, POINTS)


def _with_a_branch_for(types, path):
    """A loaded sum that is negated for just these types, and arguments of those."""

    @ew.fuse
    def op(*arrays):
        is_special = all(x.dtype == dtype for x, dtype in zip(arrays, types, strict=True))
        return sum(arrays) * (-1 if is_special else 1)

    twin = reloaded(Layer("f", op, inputs=[f"x{n}" for n in range(len(types))]), path)
    assert twin(*[np.ones(1, np.float32)] * len(types)) == len(types)
    return twin, [np.ones(1, dtype) for dtype in types]


@pytest.mark.parametrize("types", ["f2 f4 f8", "f2 ? f8", "f2 f4 f8 f2"])
def test_a_branch_on_a_mixture_of_types_is_kept(path, types):
    twin, arrays = _with_a_branch_for(types.split(), path)
    assert twin(*arrays) == -len(arrays)


@pytest.mark.parametrize("types", ["f4 f2 f4 f2 f8", "f2 f4 f8 f2 f4 f8"])
def test_a_branch_among_too_many_mixtures_is_refused(path, types):
    twin, arrays = _with_a_branch_for(types.split(), path)
    with pytest.raises(ArgumentTypeError, match="not saved for"):
        twin(*arrays)


def test_reading_one_type_among_many_leaves_every_mixture_usable(path):
    op = ew.fuse(lambda a, b, c, d, e, f: (a * b + c * d + e * f).astype(a.dtype))
    layer = Layer("f", op)
    arrays = [POINTS.astype(dtype) for dtype in (np.float32, np.float16, np.float64) * 2]
    assert_same_bits(reloaded(layer, path)(*arrays), layer(*arrays))


@pytest.mark.parametrize(
    ("component", "complaint"),
    [
        (Network("n"), "no outputs"),
        (Layer("f", ew.where, parameters={"condition": np.uint8([2]).view(bool)}), "neither 0"),
    ],
)
def test_what_would_not_load_does_not_replace_a_file(path, component, complaint):
    save(Layer("good", ew.relu), path)
    with pytest.raises(FormatError, match=complaint):
        save(component, path)
    assert load(path).name == "good"


@pytest.mark.parametrize("device", ew.devices())
def test_it_loads_into_the_callers_context(device):
    context = ew.Context(device)
    assert load(version1.PATH, device=context).context is context


def test_formulas_that_differ_in_the_sign_of_a_zero_stay_apart(path):
    op, net = ew.fuse(lambda x, k: ew.copysign(x, k)), Network("n")
    net.add(Layer("plus", op, k=0.0), "x")
    net.add(Layer("minus", op, k=-0.0), "x")
    assert reloaded(net, path)(np.array([2.0])) == (2, -2)


def test_a_formula_called_like_a_built_in_is_not_taken_for_it(path):
    @ew.fuse
    def relu(x):
        return x + 1

    assert reloaded(Layer("f", relu), path)(np.array([-3.0])) == -2


@pytest.mark.parametrize("dtype", [*FLOATS, bool, np.int32, ">f4"])
def test_parameters_keep_their_type_and_values(path, rng, dtype):
    values = normal(rng, 4, 6, dtype=dtype)
    for array in (values, values.T, values[::-2, 1::2], values[1, 1, ...], values[:0]):
        found = reloaded(Layer("f", ew.multiply, parameters={"other": array}), path).parameters
        assert_same_bits(found["other"], array.astype(array.dtype.newbyteorder("=")))
        assert found["other"].flags.writeable


def test_tied_parameters_stay_tied_and_safetensors_reads_them(path):
    net, shared = Network("n"), np.ones(3, np.float32)
    net.add(Layer("a", snake, parameters={"alpha": shared}), "x")
    net.add(Layer("b", snake, parameters={"alpha": shared}), "a")
    net.add(Layer("c", snake, parameters={"alpha": shared.copy()}), "b")
    a, b, c = (part.parameters["alpha"] for part, _ in reloaded(net, path))
    assert a is b
    assert a is not c
    tensors = safetensors.numpy.load(entries_of(path)["parameters.safetensors"])
    assert sorted(tensors) == ["a.alpha", "c.alpha"]


def test_saving_is_repeatable_and_a_loaded_network_saves_the_same(path, tmp_path):
    twin = reloaded(version1.network(), path)
    for again in (version1.network(), twin, copy.deepcopy(twin), pickle.loads(pickle.dumps(twin))):
        save(again, tmp_path / "again.eltwise")
        assert (tmp_path / "again.eltwise").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("device", ew.devices())
def test_it_loads_on_any_device_and_returns_to_its_own(path, rng, device):
    net, x = load(version1.PATH, device=device), normal(rng, 20, 6)
    context = net.context
    y = context.download(net(context.upload(x)))
    assert_allclose(y, version1.value_and_slope(x)[0], rtol=0, atol=1e-6)
    twin = reloaded(net, path)
    assert twin.device == device
    assert_same_bits(context.download(twin(context.upload(x))), y)


def test_a_missing_device_is_named_and_another_can_be_chosen(path):
    save(Layer("f", ew.relu), path)
    write_zip(path, {"model.json": manifest(path) | {"device": "cuda:99"}})
    with pytest.raises(DeviceError, match=r"saved\.eltwise.*cuda:99.*device='cpu'"):
        load(path)
    assert load(path, device="cpu").device == "cpu"
    assert load(path, device=None).context is None


def test_an_archive_has_regions_too(rng):
    (net,) = load_regions(version1.PATH).values()
    assert [part.name for part, _ in net] == ["halves", "floor", "inner.mix", "inner.wave"]
    assert_computes_the_same(net, load(version1.PATH), normal(rng, 5, 6))


@pytest.mark.parametrize(
    "value", [{1: 2}, object(), np.ones(2), np.datetime64(1, "ns"), {"$float": "inf"}, "\ud800"]
)
def test_metadata_that_json_would_change_is_refused(path, value):
    layer = Layer("f", ew.relu)
    layer.metadata["note"] = value
    with pytest.raises(FormatError, match=r"saved\.eltwise: .*metadata"):
        save(layer, path)

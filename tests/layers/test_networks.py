"""Wiring, nesting and fusion."""

import numpy as np
import pytest

import eltwise as ew
from tests.helpers import assert_same_bits, normal
from tests.layers.helpers import LARGE, assert_close, block, on, values

sincos = ew.fuse(lambda x: (ew.sin(x), ew.cos(x)))


def test_a_network_is_one_kernel_each_way(context):
    network = block(context)
    network.add(ew.Layer("act", ew.gelu), "wave")
    network.build(LARGE, LARGE, training=True)
    forward, backward = network.explain().split("\nForward")[1].split("\nBackward")
    assert forward.count("kernel on") == 1
    assert "3 read, 1 written" in forward
    assert "4 read, 3 written (1 summed)" in backward


def test_the_outputs_are_what_nothing_consumes_until_they_are_set(context, rng):
    network = ew.Network("net", device=context)
    network.add(ew.Layer("both", sincos), "x")
    assert network.outputs == (("both", 0), ("both", 1))
    assert network.add(ew.Layer("twice", ew.add), ("both", 0), ["both", 0]) == "twice"
    assert network.outputs == (("both", 1), "twice")
    assert [(part.name, sources) for part, sources in network] == [
        ("both", ("x",)),
        ("twice", (("both", 0), ("both", 0))),
    ]
    x = on(context, rng, *LARGE)
    cosine, twice = network(x)
    assert_close(cosine, np.cos(values(x)))
    assert_close(twice, 2 * np.sin(values(x)))
    assert_close(*network.backward(x, grad=(None, 1.0)), 2 * np.cos(values(x)))
    network.release()
    network.outputs = [("twice", 0), "x"]
    assert network.outputs == ("twice", "x")
    same = network(x)[1]
    assert same is not x
    assert_same_bits(values(same), values(x))


def test_outputs_of_different_shapes_and_pieces_of_a_computed_value(context, rng):
    network = ew.Network("net", inputs=("x", "bias"), outputs=("gated", "size"), device=context)
    network.add(ew.Layer("size", ew.abs), "bias")
    network.add(ew.Layer("shifted", ew.add), "x", "size")
    network.add(ew.Layer("gated", ew.swiglu), "shifted")
    assert network.build((3, 8), (8,), training=True).output_shapes == ((3, 4), (8,))
    x, bias, g = on(context, rng, 3, 8), on(context, rng, 8), on(context, rng, 3, 4)
    shifted = values(x) + abs(values(bias))
    assert_close(network.forward(x, bias)[0], ew.swiglu(shifted))
    (expected,) = ew.swiglu.backward(shifted, grad=values(g))
    dx, dbias = network.backward(x, bias, grad=(g, 1.0))
    assert_close(dx, expected)
    assert_close(dbias, (expected.sum(0) + 1) * np.sign(values(bias)))


def test_a_layer_that_updates_its_input_in_place_does_not_disturb_others(rng):
    def bump(x):
        x += 1
        return x

    network = ew.Network("net")
    network.add(ew.Layer("bump", ew.fuse(bump)), "x")
    network.add(ew.Layer("difference", ew.subtract), "bump", "x")
    assert network(np.arange(3.0)).tolist() == [1, 1, 1]


def test_a_layer_of_a_network_also_runs_alone(context, rng):
    network, x = block(context, 4), on(context, rng, 4)
    network.build((4,), (4,))
    with pytest.raises(ew.NotBuiltError, match="apart from block"):
        network["sum"].forward(x, x)
    assert_close(network["wave"](network["sum"](x, x)), network.forward(x, x))


def test_a_long_chain_runs():
    network = ew.Network("net")
    last = "x"
    for index in range(1500):
        last = network.add(ew.Layer(str(index), ew.add, other=1), last)
    assert network.copy()(np.zeros(2)).tolist() == [1500, 1500]


@pytest.mark.parametrize(
    ("sources", "complaint"),
    [
        (("x",), "one source for each of"),
        (("x", "y"), "nothing called 'y'"),
        (("x", "new"), "nothing called 'new'"),
        (("x", "both"), "not one result"),
        (("x", ("both", 2)), "not one result"),
        (("x", ("both", -1)), "not one result"),
        (("x", ("x", 1)), "not one result"),
        (("x", 1.0), "a source is a name"),
    ],
)
def test_bad_sources_change_nothing(sources, complaint):
    network, layer = ew.Network("net", device="cpu"), ew.Layer("new", ew.add)
    network.add(ew.Layer("both", sincos), "x")
    with pytest.raises(ew.EltwiseError, match=complaint):
        network.add(layer, *sources)
    assert (layer.context, "new" in network) == (None, False)


def test_a_duplicate_name_is_refused():
    network = block("cpu")
    for name in ("sum", "skip", "wave.alpha"):
        with pytest.raises(ew.DuplicateNameError, match=name):
            network.add(ew.Layer(name, ew.relu), "x")
    with pytest.raises(ew.DuplicateNameError, match="2 inputs called 'x'"):
        ew.Network("net", inputs=("x", "x"))
    outer = ew.Network("outer")
    outer.add(block(None), "x", "x")
    with pytest.raises(ew.DuplicateNameError, match=r"block\.wave\.alpha"):
        outer.add(block(None)["wave"].copy("block.wave"), "x")


def test_a_network_is_fixed_once_built_or_nested():
    outer, inner = ew.Network("outer", device="cpu"), block(None, 4)
    outer.add(inner, "x", "x")
    with pytest.raises(ew.ContextError, match="part of outer, so it is fixed"):
        inner.add(outer, "x")
    with pytest.raises(ew.ContextError, match="part of block already"):
        outer.add(inner["wave"], "x")
    with pytest.raises(ew.ArgumentError, match="part of itself"):
        outer.add(outer, "x")
    outer.build((4,))
    with pytest.raises(ew.AlreadyBuiltError):
        outer.add(ew.Layer("act", ew.relu), "x")
    with pytest.raises(ew.AlreadyBuiltError):
        outer.outputs = "x"


def test_missing_outputs_and_components_are_named():
    with pytest.raises(ew.ArgumentError, match="no outputs"):
        ew.Network("net")(np.ones(2))
    with pytest.raises(ew.ArgumentError, match="nothing called 'y'"):
        ew.Network("net", outputs="y")(np.ones(2))
    with pytest.raises(KeyError, match="no component called 'y'"):
        ew.Network("net")["y"]


def _random_network(rng, torch, name, depth):
    """A network, and the same computation as a function of tensors and named parameters."""
    functional = torch.nn.functional
    kinds = [
        (ew.tanh, 1, torch.tanh),
        (ew.silu, 1, functional.silu),
        (ew.add, 2, torch.add),
        (ew.multiply, 2, torch.mul),
        (sincos, 1, lambda x: (x.sin(), x.cos())),
    ]
    network, steps = ew.Network(name, inputs=("a", "b")), []
    sources = ["a", "b"]
    for index in range(rng.integers(2, 6)):
        own, choice = f"n{index}", rng.integers(len(kinds) + (2 if depth else 1))
        if choice < len(kinds):
            op, _, function = kinds[choice]
            part, run = ew.Layer(own, op), lambda xs, _, f=function: f(*xs)
        elif choice == len(kinds):
            weight = normal(rng, 5, dtype=np.float64)
            part = ew.Layer(own, ew.multiply, parameters={"other": weight})
            run = lambda xs, parameters: xs[0] * parameters("other")  # noqa: E731
        else:
            part, run = _random_network(rng, torch, own, depth - 1)
        chosen = [sources[rng.integers(len(sources))] for _ in part.inputs]
        network.add(part, *chosen)
        results = [own] if part.result_count == 1 else [(own, n) for n in range(part.result_count)]
        steps.append((own, run, chosen, results))
        sources += results

    def reference(inputs, parameters):
        known = dict(zip("ab", inputs, strict=True))
        for own, run, chosen, results in steps:
            found = run([known[s] for s in chosen], lambda key, o=own: parameters(f"{o}.{key}"))
            known |= zip(results, found if isinstance(found, tuple) else (found,), strict=True)
        return tuple(known[source] for source in network.outputs)

    return network, reference


@pytest.mark.parametrize(
    ("context", "seed"),
    [(name, seed) for name in ew.devices() for seed in range(12 if name == "cpu" else 2)],
    indirect=["context"],
)
def test_random_nested_networks_agree_with_pytorch(context, seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    network, reference = _random_network(rng, torch, "net", depth=2)
    inputs = [normal(rng, *shape, dtype=np.float64) for shape in ((3, 5), (3, 1))]
    leaves = {
        name: torch.tensor(value, requires_grad=True)
        for name, value in {"a": inputs[0], "b": inputs[1], **network.parameters}.items()
    }
    expected = reference([leaves["a"], leaves["b"]], leaves.__getitem__)
    grads = [normal(rng, *item.shape, dtype=np.float64) for item in expected]
    slopes = torch.autograd.grad(
        expected, list(leaves.values()), list(map(torch.tensor, grads)), materialize_grads=True
    )

    inputs = list(map(context.upload, inputs))
    results = network(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    found = network.backward(*inputs, grad=tuple(map(context.upload, grads)))
    pairs = zip((*results, *found, *network.gradients.values()), (*expected, *slopes), strict=True)
    for actual, wanted in pairs:
        assert_close(actual, wanted, 1e-11)

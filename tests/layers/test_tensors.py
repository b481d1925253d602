"""Layers on PyTorch's CPU tensors."""

import numpy as np
import pytest

import eltwise as ew
from tests.layers.helpers import LARGE, block, scale

torch = pytest.importorskip("torch")


def _randn(*shape, **options):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(len(shape)), **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_in_give_tensors_out_from_buffers_that_are_reused(dtype):
    layer, x = ew.Layer("act", ew.silu, device="cpu"), _randn(*LARGE, dtype=dtype)
    layer.build(x, training=True)
    address = layer.forward(x).data_ptr()
    held = layer.forward(x)[0]
    assert held.data_ptr() == address
    for _ in range(3):
        torch.testing.assert_close(layer.forward(-x), torch.nn.functional.silu(-x))
    assert torch.equal(held, ew.silu(x)[0])
    assert torch.equal(layer.backward(x, grad=x)[0], ew.silu.backward(x, grad=x)[0])
    assert layer.memory_stats().total_bytes == 4 * x.nbytes


def test_a_smaller_result_carries_nothing_of_earlier_ones():
    layer, x = ew.Layer("act", ew.silu, device="cpu"), _randn(*LARGE)
    layer.build(x, training=True)
    for result in (layer.forward(x[:12]), *layer.backward(x[:12], grad=1.0)):
        assert result.untyped_storage().nbytes() == result.nbytes


@pytest.mark.parametrize("inputs_are_tensors", [False, True])
def test_parameters_and_their_gradients_keep_their_own_library(inputs_are_tensors):
    layer, x = scale("cpu"), _randn(*LARGE)
    weight = torch.tensor(layer.parameters["other"])
    if not inputs_are_tensors:
        layer.parameters["other"] = weight.clone()
    given = x if inputs_are_tensors else x.numpy()
    layer(given)
    layer.parameters["other"] *= 2
    assert type(layer(given)) is type(given)
    torch.testing.assert_close(torch.as_tensor(layer(given)), 2 * weight * x)
    for _ in range(2):
        assert type(layer.backward(given, grad=1.0, accumulate=1)[0]) is type(given)
    assert type(layer.gradients["other"]) is type(layer.parameters["other"])
    torch.testing.assert_close(torch.as_tensor(layer.gradients["other"]), 2 * x.sum(0))


def test_autograd_records_forward_and_agrees_with_backward():
    network = block("cpu")
    alpha = torch.nn.Parameter(torch.tensor(network.parameters["wave.alpha"]))
    network.parameters["wave.alpha"] = alpha
    network.build(LARGE, LARGE, training=True)
    x, skip = _randn(*LARGE, requires_grad=True), _randn(*LARGE).flip(0)
    with torch.no_grad():
        assert not network.forward(x, skip).requires_grad
    network.forward(x, skip).backward(skip)
    dx, _ = network.backward(x, skip, grad=skip)
    assert not dx.requires_grad
    torch.testing.assert_close(dx, x.grad)
    torch.testing.assert_close(network.gradients["wave.alpha"], alpha.grad)
    twin = network.copy().parameters["wave.alpha"]
    assert type(twin) is torch.nn.Parameter
    assert twin.data_ptr() != alpha.data_ptr()


def test_autograd_is_not_misled_by_a_numpy_parameter_that_changes():
    layer, x = scale("cpu"), _randn(*LARGE, requires_grad=True)
    expected = torch.tensor(layer.parameters["other"]).expand(LARGE)
    y = layer(x)
    layer.parameters["other"] *= 2
    y.sum().backward()
    assert torch.equal(x.grad, expected)


def test_transforms_see_through_a_layer():
    layer, x = ew.Layer("act", ew.sin, device="cpu"), _randn(*LARGE)
    layer(x)
    torch.testing.assert_close(torch.func.jvp(layer, (x,), (x,))[1], x * x.cos())
    torch.testing.assert_close(torch.func.vmap(layer)(torch.stack([x, -x]))[1], -x.sin())


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo's own, at any graph break
def test_a_compiled_function_may_call_a_layer_or_hold_its_op():
    layer, x = ew.Layer("act", ew.sin, device="cpu"), _randn(*LARGE, requires_grad=True)
    step = torch.compile(lambda x: layer(x) + layer.backward(x, grad=x)[0], backend="eager")
    for _ in range(2):
        torch.testing.assert_close(step(x), x.sin() + x * x.cos())
    op = layer.fused
    whole = torch.compile(lambda x: op(x) + 1, backend="eager", fullgraph=True)
    torch.testing.assert_close(whole(x), x.sin() + 1)


def test_mixed_inputs_and_other_devices_are_refused():
    layer = ew.Layer("sum", ew.add, device="cpu")
    with pytest.raises(ew.ArgumentTypeError, match="different libraries"):
        layer(torch.ones(3), np.ones(3, np.float32))
    with pytest.raises(ew.EltwiseError, match="meta"):
        layer(*torch.ones(2, 3, device="meta"))

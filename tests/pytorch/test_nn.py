"""The modules of `eltwise.nn`."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import eltwise as ew
from tests.pytorch.helpers import plain_snake


def _xielu(x, alpha_p, alpha_n):
    negative = (0.5 + F.softplus(alpha_n)) * (x.expm1() - x)
    return torch.where(x > 0, F.softplus(alpha_p) * x * x, negative) + 0.5 * x


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        ("PReLU", lambda x, weight: torch.where(x > 0, x, weight * x)),
        ("Snake", plain_snake),
        ("SnakeBeta", lambda x, alpha, beta: x + (alpha * x).sin() ** 2 / beta),
        ("XIELU", _xielu),
    ],
)
def test_learnable_activations_along_either_axis(kind, reference, axis):
    module, x = (
        getattr(ew.nn, kind)(3, axis=axis).double(),
        torch.randn(2, 3, 3, dtype=torch.float64),
    )
    parameters = [torch.nn.init.uniform_(item, 0.5, 2) for item in module.parameters()]
    actual, expected = module(x), reference(x.movedim(axis, -1), *parameters).movedim(-1, axis)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(y, parameters, x) for y in (actual, expected)))


@pytest.mark.parametrize("alpha_p", [0.6, 1000.0])
def test_xielu_starts_at_its_stated_coefficients(alpha_p):
    x = torch.randn(9)
    assert_close(ew.nn.XIELU(alpha_p=alpha_p, alpha_n=0.9)(x), ew.xielu(x, alpha_p, 0.9))


def test_a_learnable_activation_keeps_a_narrow_input_narrow():
    module = ew.nn.Snake(3)
    y = module(torch.randn(2, 3, dtype=torch.bfloat16))
    y.sum().backward()
    assert (y.dtype, module.alpha.grad.dtype) == (torch.bfloat16, torch.float32)


def test_a_plain_function_is_fused_and_a_number_is_trained():
    module = ew.nn.Fused(lambda x, gain: x * gain, {"gain": 2.0})
    module(torch.ones(3)).sum().backward()
    assert (module.gain.item(), module.gain.grad.item()) == (2, 3)
    assert isinstance(module.op, ew.Op)


def test_any_op_with_parameters_and_settings():
    module = ew.nn.Fused(ew.combine, {"b": torch.ones(3)}, axis=0, activation="relu")
    assert repr(module) == "Fused(combine, b=(3,), axis=0, activation='relu')"
    assert list(module.state_dict()) == ["b"]
    x = torch.randn(3, 5)
    assert_close(module(x), (x + 1).relu())
    with pytest.raises(ew.ArgumentError, match="`slope` is not an argument of leaky_relu"):
        ew.nn.Fused(ew.leaky_relu, slope=0.1)

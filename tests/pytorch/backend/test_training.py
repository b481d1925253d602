"""The backend among PyTorch's other machinery."""

import os
import subprocess
import sys
from functools import partial

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from eltwise.hosts.pytorch.backend import FusionReport
from tests.pytorch.backend.comparing import EVERYTHING, compare, leaf, regions
from tests.pytorch.helpers import plain_gated, plain_snake


def test_second_derivatives_are_right():
    def function(x, weight, bias):
        return plain_snake(plain_gated(x @ weight, bias), 2.0)

    compiled = torch.compile(function, backend="eltwise", options=EVERYTHING)
    inputs = leaf(2, 3), leaf(3, 4), leaf(4)
    with FusionReport() as report:
        compiled(*inputs)
    assert len(report.fused) == 1
    assert torch.autograd.gradcheck(compiled, inputs)
    assert torch.autograd.gradgradcheck(compiled, inputs)


def test_a_physics_loss_that_differentiates_inside_the_compiled_function():
    def function(x, weight):
        x = x * 2 - 1
        u = (torch.sin(3 * x) @ weight).sin() * x
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        return (curvature + u).square()

    assert "mul sin" in regions(compare(function, leaf(5, 3), leaf(3, 3), options=EVERYTHING))


def test_function_transforms_inside_the_compiled_function():
    def function(x):
        slopes = torch.func.vmap(torch.func.grad(lambda x: plain_snake(x, 2.0)))(x)
        return (slopes * 2).sin() * 3

    x = leaf(5)
    with FusionReport() as report:
        y = torch.compile(function, backend="eltwise", options=EVERYTHING)(x)
    assert regions(report) == ["mul sin mul"]
    found = [(each, *torch.autograd.grad(each.sum(), x)) for each in (y, function(x))]
    torch.testing.assert_close(*found)


def _dropped(x):
    return F.dropout(x.sin() * x, 0.5).cos() * 2


def test_nested_checkpoints_replay_their_dropout():
    def function(x):
        inner = partial(checkpoint, _dropped, use_reentrant=False)
        return checkpoint(lambda x: _dropped(inner(x)), x, use_reentrant=False)

    assert regions(compare(function, leaf(50), options=EVERYTHING)).count("sin mul") == 2


def test_a_selective_checkpoint_replays_its_dropout_and_is_left_unfused():
    contexts = partial(create_selective_checkpoint_contexts, [torch.ops.aten.sin.default])

    def function(x):
        return checkpoint(_dropped, x, use_reentrant=False, context_fn=contexts)

    assert compare(function, leaf(50), options=EVERYTHING).fused == []


def test_recomputing_leaves_the_modes_that_it_enters():
    def body(x):
        with torch.autocast("cpu", torch.bfloat16):
            return (x @ x).sin()

    def function(x):
        return checkpoint(body, x, use_reentrant=False)

    compare(function, leaf(3, 3, dtype=torch.float32), tolerance=0.02)
    assert torch.autocast_increment_nesting() == 1
    torch.autocast_decrement_nesting()


def test_a_custom_autograd_function_keeps_its_own_backward():
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return -grad

    def function(x):
        return Reversed.apply(x.sin() * 2).cos() * 3

    assert regions(compare(function, leaf(5), options=EVERYTHING)) == ["sin mul", "cos mul"]


def test_it_needs_no_import_and_no_compiler(tmp_path):
    script = """
import sys, torch
assert "eltwise" not in sys.modules
x = torch.randn(100, requires_grad=True)
y = torch.compile(lambda x: x + torch.sin(2 * x) ** 2, backend="eltwise")(x)
y.sum().backward()
torch.testing.assert_close(x.grad, 1 + 2 * torch.sin(4 * x))
print(y.grad_fn.name())
"""
    environment = os.environ | {"PATH": str(tmp_path), "CXX": str(tmp_path / "none")}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "RecordedFunctionBackward", done.stderr

"""Ops on DTensors inside `torch.compile`."""

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.distributed.tensor import DTensor

import eltwise as ew
from tests.pytorch.distributed.checks import (
    S0,
    S1,
    P,
    R,
    assert_matches,
    compare,
    spread,
    values,
)
from tests.pytorch.distributed.ranks import mesh, on_every_rank
from tests.pytorch.helpers import gated, pair, plain_gated, plain_pair, plain_snake, snake


def ours(x, alpha):
    first, second = pair(snake(x, alpha) * 2, alpha)
    return gated(first, second)


def theirs(x, alpha):
    first, second = plain_pair(plain_snake(x, alpha) * 2, alpha)
    return plain_gated(first, second)


@on_every_rank
def test_both_graphs_hold_our_kernel_and_no_collective():
    graphs = []

    def note(graph, _):
        graphs.append(graph.code)
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=note)
    compiled = torch.compile(lambda x, alpha: snake(x, alpha), backend=backend, fullgraph=True)
    *_, dalpha = compare(compiled, plain_snake, mesh(2, 2), ((5, 6), S0, S1), ((6,), R, S0))
    assert dalpha.placements == (P, S0)
    assert [(code.count("eltwise.fused"), "c10d" in code) for code in graphs] == [(1, False)] * 2


@pytest.mark.parametrize(
    ("backend", "rows", "placements"),
    [("aot_eager", 2, (S0, R)), ("aot_eager", 7, (P, S0)), ("eltwise", 5, (S0, S0))],
)
@on_every_rank
def test_values_and_gradients(backend, rows, placements):
    compiled = torch.compile(ours, backend=backend, fullgraph=True)
    compare(compiled, theirs, mesh(4), ((rows, 8), placements[0]), ((8,), placements[1]))


@on_every_rank
def test_sizes_and_numbers_that_change():
    compiled = torch.compile(lambda x, alpha: snake(x, alpha), backend="aot_eager", fullgraph=True)
    for rows, alpha in ((8, 1.5), (12, 2.5), (16, 3.5)):
        compare(compiled, plain_snake, mesh(4), ((rows, 3), S0), alpha)


@on_every_rank
def test_out_and_explicit_backward():
    def step(x, alpha, y, dalpha):
        snake(x, alpha, out=y)
        snake.backward(x, alpha, grad=y, wrt="alpha", out=dalpha, accumulate=1.0)

    x, alpha, y, dalpha = values(7, 3), values(3).requires_grad_(), values(7, 3), values(3)
    inputs = list(map(spread, (x, alpha.detach(), y, dalpha), [mesh(4)] * 4, (S0, R, S0, R)))
    torch.compile(step, backend="aot_eager", fullgraph=True)(*inputs)
    y = plain_snake(x, alpha)
    assert_matches(tuple(inputs[2:]), (y, dalpha + torch.autograd.grad(y, alpha, y)[0]))


@on_every_rank
def test_the_backend_is_right_about_dtensors_made_inside_a_graph():
    on = mesh(4)

    def model(piece):
        terms = DTensor.from_local(plain_snake(piece, 2.0), on, [P])
        return plain_snake(ew.sin(terms) + 1, 3.0).full_tensor()

    piece = values(5, 3).requires_grad_()
    compiled = torch.compile(model, backend="eltwise", options={"fuse": "all"}, fullgraph=True)
    expected = plain_snake((4 * plain_snake(piece, 2.0)).sin() + 1, 3.0)
    torch.testing.assert_close(compiled(piece), expected)

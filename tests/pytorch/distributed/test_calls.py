"""Every way of calling an op, on DTensors."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, distribute_module, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import implicit_replication

import eltwise as ew
from eltwise.hosts.pytorch.sharded.route import ShardedRoute
from tests.pytorch.distributed.checks import (
    S0,
    S1,
    P,
    R,
    assert_matches,
    collectives,
    compare,
    derivatives,
    kernels_only,
    placed_like,
    spread,
    values,
)
from tests.pytorch.distributed.ranks import mesh, on_every_rank
from tests.pytorch.helpers import pair, plain_pair, plain_snake, saved_by, snake


def snake_gradients(x, alpha, grad):
    leaves = [x.clone().requires_grad_(), alpha.clone().requires_grad_()]
    return torch.autograd.grad(plain_snake(*leaves), leaves, grad)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@on_every_rank
def test_each_element_has_the_bits_that_one_process_gives(dtype):
    x = torch.randn(7, 33).to(dtype)
    with kernels_only():
        result = ew.gelu(spread(x, mesh(2, 2), S0, S1), approximate="tanh")
    assert_matches(result, ew.gelu(x, approximate="tanh"), rtol=0, atol=0)


@on_every_rank
def test_settings_numbers_and_types():
    x, n = values(5, 6), torch.arange(6)
    sharded = spread(x, mesh(4), S0)
    assert_matches(ew.clamp(sharded, max=np.float64(1.25), min=1), x.clamp(1, 1.25))
    assert_matches(ew.exp(sharded, dtype=torch.float32), x.exp().float())
    assert_matches(ew.glu(spread(x.T, mesh(4), S1), dim=0), torch.nn.functional.glu(x.T, 0))
    assert_matches(ew.combine(sharded, sharded, coeffs=[0.5, 2.0]), 2.5 * x)
    assert_matches(ew.fuse(lambda x, n: x > n)(sharded, spread(n, mesh(4), R)), x > n)
    assert_matches(snake(sharded, torch.tensor(2.0)), plain_snake(x, 2.0))
    assert "its own pieces" in snake.explain(sharded, 2.0)


@on_every_rank
def test_gradients_have_their_inputs_types_and_unused_results_give_none():
    x, alpha = values(7, 6, dtype=torch.bfloat16), values(6, dtype=torch.float32)
    inputs = spread(x.requires_grad_(), mesh(4), S0), spread(alpha.requires_grad_(), mesh(4), R)
    snake(*inputs, dtype=x.dtype).sum().backward()
    snake(x, alpha, dtype=x.dtype).sum().backward()
    assert_matches(tuple(item.grad for item in inputs), (x.grad, alpha.grad))
    _, of_alpha_alone = pair(*inputs)
    found = torch.autograd.grad(of_alpha_alone.sum(), inputs, allow_unused=True)
    assert_matches(found, (None, 3 * alpha.exp()))


@on_every_rank
def test_a_result_keeps_its_inputs_memory_order():
    x = values(6, 8)
    result = ew.sin(spread(x, mesh(4), S1).T)
    assert result.stride() == (1, 8)
    assert_matches(result.T.view(6, 4, 2), x.sin().view(6, 4, 2))


@on_every_rank
def test_a_repeated_call_is_not_planned_again_but_other_placements_are():
    op, x = ew.fuse(plain_snake), values(8, 8).requires_grad_()
    layouts = [(mesh(4), S0), (mesh(4), S1), (mesh(4), P), (mesh(2, 2), S1, S0)]
    for layout in layouts * 2:
        assert_matches(op(spread(x, *layout), 2.0), plain_snake(x, 2.0))
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(ShardedRoute, "call")
        patch.delattr(ShardedRoute.__base__, "call")
        results = [op(spread(x, *layout), 3.0) for layout in layouts]
    for result in results:
        assert_matches(result, plain_snake(x, 3.0))


@on_every_rank
def test_a_number_that_the_formula_reads_is_followed():
    scale, x = 2.0, values(5, 3)
    op = ew.fuse(lambda x: x * scale)
    for scale in (2.0, 2.0, 3.0):
        assert_matches(op(spread(x, mesh(4), S0)), x * scale)


@pytest.mark.parametrize("placement", [S0, S1, R])
@on_every_rank
def test_out_is_written_where_it_is(placement):
    x, alpha = values(5, 6), values(6)
    out = spread(torch.full((5, 6), torch.nan), mesh(4), placement)
    inputs = spread(x, mesh(4), S0), spread(alpha, mesh(4), R)
    with collectives(mesh(4), 0 if placement == S0 else 1):
        assert snake(*inputs, out=out) is out
    assert (out.placements, out._version) == ((placement,), 1)
    assert_matches(out, plain_snake(x, alpha).float())


@on_every_rank
def test_out_may_be_an_input_or_one_of_a_tuple():
    a, b = values(5, 6), values(6)
    first = spread(a, mesh(2, 2), S0, S1)
    results = pair(first, spread(b, mesh(2, 2), R, S0), out=(first, None))
    assert results[0] is first
    assert_matches(results, plain_pair(a, b))


@on_every_rank
def test_explicit_backward_leaves_sums_partial():
    x, alpha, grad = values(5, 6), values(6), values(5, 6)
    inputs = spread(x, mesh(4), S0), spread(alpha, mesh(4), R)
    with collectives(mesh(4), 0), kernels_only():
        found = snake.backward(*inputs, grad=spread(grad, mesh(4), S0))
        of_number = snake.backward(inputs[0], 2.0, grad=1.0, wrt="alpha")
        (from_output,) = ew.sigmoid.backward(grad=1.0, output=ew.sigmoid(inputs[0]))
    assert [item.placements for item in (*found, *of_number)] == [(S0,), (P,), (P,)]
    assert_matches(found, snake_gradients(x, alpha, grad))
    assert_matches(of_number, snake_gradients(x, x.new_tensor(2), torch.ones_like(x))[1])
    assert_matches(from_output, x.sigmoid() * (1 - x.sigmoid()))


@pytest.mark.parametrize("keep", [0, 0.5])
@pytest.mark.parametrize(("placements", "count"), [((S0, P), 0), ((S0, R), 1), ((R, S0), 2)])
@on_every_rank
def test_explicit_backward_accumulates(placements, count, keep):
    x, alpha, grad = values(5, 6), values(6), values(5, 6)
    before = [values(5, 6), values(6) if keep else torch.full_like(alpha, torch.nan)]
    out = tuple(map(spread, before, [mesh(4)] * 2, placements))
    inputs = spread(x, mesh(4), S0), spread(alpha, mesh(4), R)
    with collectives(mesh(4), count):
        snake.backward(*inputs, grad=spread(grad, mesh(4), S0), out=out, accumulate=(1.0, keep))
    dx, dalpha = snake_gradients(x, alpha, grad)
    assert_matches(out, (before[0] + dx, keep * before[1] + dalpha if keep else dalpha))


@on_every_rank
def test_explicit_backward_is_differentiable():
    def reference(x, alpha, grad):
        return torch.autograd.grad(plain_snake(x, alpha), (x, alpha), grad, create_graph=True)

    arguments = ((7, 3), S0), ((3,), R), ((7, 3), S0)
    compare(lambda x, a, g: snake.backward(x, a, grad=g), reference, mesh(4), *arguments, order=2)


@on_every_rank
def test_a_plain_0d_parameter_gets_the_whole_gradient():
    x, alpha = values(5, 6), values().requires_grad_()
    snake(spread(x, mesh(4), S0), alpha).sum().backward()
    torch.testing.assert_close(alpha.grad, snake_gradients(x, alpha, torch.ones_like(x))[1])


@on_every_rank
def test_only_what_backward_reads_is_saved_and_writing_it_is_caught():
    a, b = (spread(values(5, 6).requires_grad_(), mesh(4), S0) * 1 for _ in range(2))
    result, saved = saved_by(ew.fuse(lambda a, b: ew.relu(a + b)), a, b)
    assert [item is result for item in saved] == [True]

    for write in (a.neg_, lambda: ew.sin(b, out=a)):
        result = ew.sin(a)
        with CommDebugMode():
            watched = ew.sin(a)
        with torch.no_grad():
            write()
        for item in (result, watched):
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                item.sum().backward()


@on_every_rank
def test_pytorchs_own_counter_sees_no_communication():
    x, alpha = values(7, 6).requires_grad_(), values(6).requires_grad_()
    inputs = spread(x, mesh(2, 2), S0, S1), spread(alpha, mesh(2, 2), R, S0)
    with CommDebugMode() as mode, kernels_only():
        found = derivatives(snake, inputs, 2, placed_like)
    assert mode.get_total_counts() == 0
    assert_matches(found, derivatives(plain_snake, (x, alpha), 2))


@on_every_rank
def test_a_piece_that_is_still_arriving_is_waited_for():
    x = values(5, 6)
    arriving = spread(x, mesh(4), P).redistribute(placements=[R], async_op=True)
    with kernels_only():
        assert_matches(ew.sin(arriving), x.sin())


@on_every_rank
def test_inference_mode_and_checkpointing():
    x = values(5, 6)
    with torch.inference_mode():
        sharded = spread(x, mesh(4), S0)
        assert_matches(ew.sin(sharded, out=sharded), x.sin())

    def twice(x, alpha):
        return torch.utils.checkpoint.checkpoint(snake, snake(x, alpha), alpha, use_reentrant=False)

    def reference(x, alpha):
        return plain_snake(plain_snake(x, alpha), alpha)

    compare(twice, reference, mesh(4), ((5, 6), S0), ((6,), R))


@on_every_rank
def test_ranks_outside_the_mesh_compute_nothing():
    half, x = DeviceMesh("cpu", [0, 1]), values(5, 6)
    result = ew.swiglu(distribute_tensor(x, half, [S0]))
    assert result.shape == (5, 3)
    if dist.get_rank() < 2:
        assert_matches(result, torch.nn.functional.silu(x[:, :3]) * x[:, 3:])
    else:
        assert result.to_local().numel() == 0


@pytest.mark.parametrize("channels", [8, 6])
@pytest.mark.parametrize("name", ["PReLU", "SnakeBeta", "XIELU"])
@on_every_rank
def test_modules_with_sharded_or_replicated_channels(name, channels):
    def by_channel(_, module, on):
        for key, value in module.named_parameters(recurse=False):
            setattr(module, key, torch.nn.Parameter(distribute_tensor(value.data, on, [R, S0])))

    alone, x = getattr(ew.nn, name)(channels).double(), values(3, channels, 5) - 1
    alone(x).square().sum().backward()
    for partition in (by_channel, None):
        module = distribute_module(getattr(ew.nn, name)(channels).double(), mesh(2, 2), partition)
        with collectives(mesh(2, 2), 0), kernels_only():
            result = module(spread(x, mesh(2, 2), S0, S1))
        result.square().sum().backward()
        assert_matches(result, alone(x))
        for ours, theirs in zip(module.parameters(), alone.parameters(), strict=True):
            assert_matches(ours.grad, theirs.grad)


@on_every_rank
def test_a_plain_tensor_is_refused_unless_replication_is_implicit():
    x, alpha = values(5, 6), values(6)
    sharded = spread(x, mesh(4), S1)
    with implicit_replication():
        assert_matches(snake(sharded, alpha), plain_snake(x, alpha))
    with pytest.raises(TypeError, match=r"snake: `alpha` is a plain tensor.*distribute_tensor"):
        snake(sharded, alpha)


@on_every_rank
def test_bad_calls_are_refused_on_every_rank_before_any_communication():
    x = spread(values(2, 6), mesh(4), P)
    with collectives(mesh(4), 0):
        with pytest.raises(ValueError, match=r"`x` \(2, 6\).* do not broadcast"):
            snake(x, spread(values(3, 6), mesh(4), S0))
        with pytest.raises(ValueError, match="Put them on one mesh"):
            snake(x, spread(values(6), mesh(2, 2), R, R))
        with pytest.raises(ValueError, match="cannot hold a result placed"):
            ew.sin(x, out=x)
        with pytest.raises(TypeError, match="`out` is a plain tensor"):
            ew.sin(x, out=values(2, 6))
        with pytest.raises(ValueError, match="autograd cannot record"):
            ew.sin(x.detach().requires_grad_(), out=x)
    with pytest.raises(ValueError, match="min"):
        ew.clamp(spread(values(2, 6), mesh(4), S0), 2, 1)


@on_every_rank
def test_torch_func_is_left_to_dtensors_own_operations():
    x = values(8, 3)
    found = torch.func.grad(lambda x: ew.sin(x).sum())(spread(x, mesh(4), S0))
    assert isinstance(found, DTensor)
    assert_matches(found, x.cos())

"""Writes and aliases: what may be fused across them, and what must be left alone."""

import pytest
import torch
import torch.nn.functional as F

from tests.pytorch.backend.comparing import EVERYTHING, compare, leaf, reasons, regions


def fuse_all(function, *args):
    return compare(function, *args, options=EVERYTHING)


def data(*shape):
    return leaf(*shape).detach()


def test_updates_of_a_fresh_tensor_are_fused_even_if_their_results_are_unused():
    def function(x, weight, bias):
        y = x @ weight
        y.add_(bias)
        y *= 2
        F.relu(y, inplace=True)
        return y

    assert regions(fuse_all(function, leaf(3, 4), leaf(4, 5), leaf(5))) == ["add_ imul relu"]


def test_an_input_is_really_written():
    def function(x):
        x += 1
        return x.sin() * 2

    report = fuse_all(function, data(5))
    assert regions(report) == ["sin mul"]
    assert "another name" in reasons(report, "iadd")


@pytest.mark.parametrize(
    "alias",
    [
        lambda y: y[0],
        lambda y: y.detach(),
        lambda y: y.double(),
        lambda y: F.dropout(y, 0.5, False),
    ],
    ids=["view", "detach", "idle cast", "idle dropout"],
)
@pytest.mark.parametrize("through_alias", [False, True])
def test_a_write_is_seen_under_every_name(alias, through_alias):
    def function(x):
        y = x * 2
        written, read = (alias(y), y) if through_alias else (y, alias(y))
        written.add_(1)
        return read * 3, written * 4

    assert "another name" in reasons(fuse_all(function, data(3, 4)), "add_")


def test_a_read_does_not_move_past_a_write():
    def function(x):
        y = x @ x
        before = y * 2
        y[0] = 7
        return before + y

    assert regions(fuse_all(function, leaf(3, 3))) == ["mul", "add"]


def test_inputs_may_share_memory_in_a_later_call():
    def function(read, written):
        before = read * 2
        written.add_(1)
        return before + 1

    compiled = torch.compile(function, backend="eltwise", options=EVERYTHING)
    compiled(torch.zeros(3), torch.zeros(3))
    shared = torch.zeros(3)
    assert compiled(shared, shared[:]).tolist() == [1, 1, 1]


def test_running_statistics_are_read_before_batch_norm_updates_them():
    def function(x, mean, variance):
        before = mean * 2
        return F.batch_norm(x, mean, variance, training=True) + before

    assert regions(fuse_all(function, leaf(5, 3), data(3), data(3).abs())) == ["mul", "add"]


def test_nothing_is_saved_that_is_later_written():
    def function(x):
        y = x @ x
        wave = (y * 2).sin()
        y[0] = 7
        return wave, y

    assert regions(fuse_all(function, leaf(3, 3))) == ["mul", "sin"]


def test_the_caller_may_refill_a_buffer_that_eager_does_not_save():
    def function(x, noise):
        return (x + noise).sin()

    x, noise = leaf(5), data(5)
    (expected,) = torch.autograd.grad(function(x, noise).sum(), x)
    y = torch.compile(function, backend="eltwise", options=EVERYTHING)(x, noise)
    noise.numpy()[:] = 0
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], expected)


def test_the_caller_may_write_a_result_that_eager_does_not_save():
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    y = torch.compile(lambda x: F.relu6(x * 2), backend="eltwise", options=EVERYTHING)(x)
    y.add_(10).sum().backward()
    assert x.grad.tolist() == [0, 2]


def test_an_update_without_grad_mode_keeps_the_history():
    def function(x):
        y = x * 2
        with torch.no_grad():
            y.clamp_(-1, 1)
        return y * 3

    assert "another name" in reasons(fuse_all(function, leaf(9)), "clamp_")


def test_a_tensor_that_is_reshaped_or_detached_in_place_is_left_alone():
    def function(x):
        y, z = x * 2, x * 3
        used = y + z
        y.unsqueeze_(1)
        z.t_()
        return (used + y).sin() * 2, z

    assert regions(fuse_all(function, leaf(3, 3))) == ["sin mul"]


def test_nothing_moves_past_a_function_with_unknown_effects():
    @torch.compiler.allow_in_graph
    def clear(tensor):
        return tensor.data.zero_().sum()

    def function(x):
        y = x @ x
        before = y * 2
        return before + clear(y)

    assert regions(fuse_all(function, data(3, 3))) == ["mul", "add"]


@pytest.mark.parametrize("transpose_first", [False, True])
def test_a_result_has_the_strides_that_a_later_view_needs(transpose_first):
    def function(a, b):
        if transpose_first:
            return (a.t() * 2 + b).t().view(-1)
        return (a.t() * 2 + b).contiguous().cos().view(-1)

    assert "mul add" in regions(fuse_all(function, leaf(3, 4), leaf(4, 3)))


def test_a_region_whose_strides_would_differ_is_left_alone():
    def function(a, b):
        return a.masked_fill(b > 0, 1).view(-1)  # contiguous, however the operands lie

    report = fuse_all(function, leaf(4, 3).detach().t(), leaf(4, 3).detach().t())
    assert "strides" in reasons(report, "masked_fill")

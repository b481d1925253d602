"""What joins a region, and what the backend declines."""

import math

import pytest
import torch
import torch.nn.functional as F

import eltwise as ew
from eltwise.hosts.pytorch.backend import FusionReport
from tests.pytorch.backend.comparing import (
    EVERYTHING,
    assert_same,
    compare,
    leaf,
    reasons,
    regions,
    run,
)
from tests.pytorch.helpers import pair, plain_snake, snake

SCALE = 2.0
scaled = ew.fuse(lambda x: x * SCALE)


def halves(x):
    half = x.shape[-1] // 2
    return x[..., :half], x[..., half:]


CUTS = {
    "chunk": lambda x: x.chunk(2, -1),
    "torch.chunk": lambda x: torch.chunk(x, chunks=2, dim=1),
    "split": lambda x: x.split(x.shape[-1] // 2, -1),
    "first axis": lambda x: x.chunk(2),
    "halves": halves,
    "interleaved": lambda x: (x[..., ::2], x[..., 1::2]),
}


def test_regions_follow_the_data_past_other_operations():
    def function(x, gate, up):
        return F.silu(x @ gate) * (x @ up)

    report = compare(function, leaf(64, 8), leaf(8, 256), leaf(8, 256))
    assert regions(report) == ["silu mul"]
    assert report.fused[0].bytes_freed == 64 * 256 * 8


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_equal_pieces_get_one_packed_gradient(cut):
    def function(x):
        gate, up = cut(x)
        return F.silu(gate) * up

    x = leaf(64, 96)
    assert compare(function, x).left == []
    y = torch.compile(function, backend="eltwise")(x)
    assert [step.variable is x for step, _ in y.grad_fn.next_functions] == [True]


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_pieces_of_dynamic_length_may_turn_out_unequal(cut):
    def function(x):
        first, second, *_ = cut(x)
        return (first.sin() * 2 * first).sum() + second.sum()

    compiled = torch.compile(function, backend="eltwise", dynamic=True, options=EVERYTHING)
    for shape in [(4, 6), (8, 10), (5, 7)]:
        x = leaf(*shape)
        assert_same(run(compiled, (x,), {}), run(function, (x,), {}))


def test_a_fixed_slice_that_happens_to_be_half_leaves_the_length_dynamic():
    def function(x):
        return x[:4].sin() * 2

    compiled = torch.compile(function, backend="eltwise", dynamic=True, options=EVERYTHING)
    with FusionReport() as report:
        for x in (leaf(8), leaf(12)):
            assert_same(run(compiled, (x,), {}), run(function, (x,), {}))
    assert regions(report) == ["sin mul"]


def test_an_lstm_cell_is_one_op_with_two_results():
    def function(gates, cell):
        i, f, g, o = gates.chunk(4, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return torch.stack([o.sigmoid() * cell.tanh(), cell])

    report = compare(function, leaf(3, 16), leaf(3, 4), options=EVERYTHING)
    assert len(report.fused) == 1
    assert [item.operation for item in report.left] == ["stack"]


def test_a_returned_intermediate_stays_on_the_path_of_the_gradient():
    def function(x):
        hidden = x * 2 + 1
        return hidden, hidden.sin() * 3 + hidden @ hidden

    hidden, y = torch.compile(function, backend="eltwise", options=EVERYTHING)(leaf(5))
    (found,) = torch.autograd.grad(y.sum(), hidden)
    torch.testing.assert_close(found, 3 * hidden.cos() + 10 * hidden)


def test_a_tensor_that_only_decides_a_condition_gets_no_gradient():
    def function(score, x):
        return torch.where(score.flip(0) > 0, x.sin(), x * 2)

    report = compare(function, leaf(5), leaf(5), options=EVERYTHING)
    assert regions(report) == ["gt sin mul where"]


def test_grad_mode_and_autocast_divide_regions():
    def function(x):
        y = x.sin()
        with torch.no_grad():
            scale = y * 2 + 1
        with torch.autocast("cpu", torch.bfloat16):
            z = (x @ x).cos() * 2
        return y * scale + z

    report = compare(function, leaf(4, 4, dtype=torch.float32), options=EVERYTHING, tolerance=0.02)
    assert regions(report) == ["sin", "mul add", "cos mul", "mul add"]


def test_a_float64_step_is_not_computed_in_float32():
    def function(x, beta):
        return x * (1 - beta)

    beta = torch.tensor(1 - 1e-9, dtype=torch.float64)
    y = torch.compile(function, backend="eltwise", options=EVERYTHING)(torch.ones(3), beta)
    torch.testing.assert_close(y, function(torch.ones(3), beta), rtol=1e-6, atol=0)


def test_dynamic_numbers_arrive_at_run_time():
    def function(x, scale):
        return (x * scale).sin() / x.shape[0] + x

    compiled = torch.compile(function, backend="eltwise", dynamic=True)
    with FusionReport() as report:
        for args in [(leaf(5), 1.5), (leaf(7), -2.25)]:
            assert_same(run(compiled, args, {}), run(function, args, {}))
    assert regions(report) == ["mul sin truediv add"]


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (torch.arange(5) + 2**60, "integers"),
        (torch.ones(5, dtype=torch.complex64), "not a plain CPU"),
        (torch.ones(5, device="meta"), "not a plain CPU"),
    ],
    ids=["integer", "complex", "another device"],
)
def test_other_tensors_are_left_to_eager(x, reason):
    with FusionReport() as report:
        y = torch.compile(lambda x: x * 3 + 1, backend="eltwise", options=EVERYTHING)(x)
    torch.testing.assert_close(y, x * 3 + 1)
    assert report.fused == []
    assert reason in reasons(report, "mul")


def test_arithmetic_that_is_truncated_to_an_index_keeps_eagers_rounding():
    def bucket(distance):
        return ((distance / 8).log() / math.log(16) * 8).long()

    report = compare(bucket, torch.arange(8.0, 200), options=EVERYTHING)
    assert report.fused == []
    assert "integer" in reasons(report, "log")


def test_a_subclass_keeps_its_own_operations():
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(3).as_subclass(Tagged)
    with FusionReport() as report:
        y = torch.compile(lambda x: x.sin() * 2 + x, backend="eltwise")(x)
    assert type(y) is Tagged
    assert "subclass" in report.left[0].reason


def test_what_would_save_more_is_left_alone():
    def function(x, weight):
        return (x @ weight).tanh() @ weight  # the second product saves what tanh does

    report = compare(function, leaf(512, 64), leaf(64, 64))
    assert report.fused == []
    assert "save more" in reasons(report, "tanh")


def test_the_models_own_ops_fuse_with_their_neighbours():
    def function(x, alpha):
        first, second = pair(snake(x * 2, alpha), x)
        return first * second + 1

    report = compare(function, leaf(3, 4), leaf(4), options=EVERYTHING)
    assert regions(report) == ["mul plain_snake plain_pair mul add"]


def test_an_op_in_a_region_follows_a_changed_global(monkeypatch):
    compiled = torch.compile(lambda x: scaled(x + 1) + 1, backend="eltwise", fullgraph=True)
    with FusionReport() as report:
        assert compiled(torch.ones(1)).item() == 5
    assert regions(report) == ["add <lambda> add"]
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert compiled(torch.ones(1)).item() == 7


def test_the_report_says_what_was_fused_where_and_why_the_rest_was_not():
    def function(x, alpha):
        return plain_snake(x, alpha).sum() + 1

    text = str(compare(function, leaf(3, 4), leaf(4)))
    assert "1 x helpers.py:" in text
    assert "mul sin pow truediv add" in text
    assert "not element-wise, or has no kernel: 1 x sum" in text
    assert "no faster: 1 x add" in text
    assert "Nothing was compiled" in str(FusionReport())


@pytest.mark.parametrize("options", [{"fuse": "most"}, {"speed": 1}])
def test_a_wrong_option_is_refused(options):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="Choose"):
        torch.compile(lambda x: x + 1, backend="eltwise", options=options)(torch.ones(1))

"""Reverse mode, forward mode, `torch.func`, and what is saved."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import eltwise as ew
from eltwise.hosts.flat import FlatGraph
from eltwise.hosts.pytorch import transformable
from eltwise.hosts.pytorch.replay import replay
from eltwise.op import CATALOGUE
from tests.pytorch.helpers import FORMULAS, as_tuple, leaf, saved_by, snake, with_gradients

each_formula = pytest.mark.parametrize(("op", "shapes"), FORMULAS.values(), ids=FORMULAS)
SCALE = 2.0


def catalogue_case(name):
    """An op with inputs inside its domain and away from its kinks."""
    op = CATALOGUE[name]
    count = len(op.formula.required) + (name == "clamp")
    rows = [[0.21, 0.63, 0.87, 0.34], [0.45, 0.38, 0.72, 0.91], [0.13, 0.77, 0.29, 0.58]][:count]
    inputs = [
        torch.tensor([row] if n == 0 else row, dtype=torch.float64) for n, row in enumerate(rows)
    ]
    if name == "acosh":
        inputs[0] += 1
    elif op(-inputs[0], *inputs[1:]).isfinite().all():
        inputs[0] = torch.cat([inputs[0], -inputs[0]])
    is_condition = [name in ("where", "select"), False, False]
    return op, [x.requires_grad_(not flag) for x, flag in zip(inputs, is_condition, strict=False)]


@pytest.mark.parametrize("name", sorted(CATALOGUE))
def test_the_catalogue_passes_pytorchs_checks(name, monkeypatch):
    op, inputs = catalogue_case(name)
    result = op(*inputs)
    if name != "detach" and result.is_floating_point():
        assert torch.autograd.gradcheck(op, inputs, check_forward_ad=True, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(op, inputs, check_fwd_over_rev=True)

    calls = []
    monkeypatch.setattr(
        transformable, "run_kernels", lambda *call: calls.append(call) or replay(*call)
    )
    with forward_ad.dual_level():
        assert_close(op(*inputs), result)  # which checks the replay
    monkeypatch.undo()
    ((graph, operands),) = calls
    tensors = [x.detach().requires_grad_() for x in operands if torch.is_tensor(x)]
    numbers = [x for x in operands if not torch.is_tensor(x)]
    assert FlatGraph.parse(graph.text) is graph
    torch.library.opcheck(torch.ops.eltwise.fused, (graph.text, tensors, numbers))


@each_formula
def test_formulas_pass_pytorchs_checks(op, shapes):
    inputs = [leaf(*shape) for shape in shapes]
    for _ in range(2):
        assert_close(with_gradients(op, *inputs), with_gradients(op.formula.function, *inputs))
    batched = {"check_batched_grad": True}
    assert torch.autograd.gradcheck(
        op, inputs, check_forward_ad=True, check_batched_forward_grad=True, **batched
    )
    assert torch.autograd.gradgradcheck(op, inputs, check_fwd_over_rev=True, **batched)


def summed(function):
    return lambda *args: sum(y.sin().sum() for y in as_tuple(function(*args)))


def along_ones(function):
    return lambda *args: func.jvp(function, args, tuple(map(torch.ones_like, args)))[1]


def batched(function, *in_dims):
    def call(*args):
        stacked = (
            x if n is None else torch.stack([x, 2 * x, x / 3], n)
            for x, n in zip(args, in_dims, strict=True)
        )
        return func.vmap(function, in_dims)(*stacked)

    return call


TRANSFORMS = {
    "grad": lambda f: func.grad(summed(f), (0, 1)),
    "jvp of jvp": lambda f: along_ones(along_ones(f)),
    "grad of jvp": lambda f: func.grad(summed(along_ones(f)), 1),
    "hessian": lambda f: func.hessian(summed(f), (0, 1)),
    "third order": lambda f: func.jacrev(func.jacfwd(func.grad(summed(f), 1), 1), 0),
    "vmap": lambda f: (
        lambda *args: [batched(f, *dims)(*args) for dims in [(0, None), (None, 1), (-1, 0)]]
    ),
    "vmap of vmap": lambda f: batched(batched(f, None, 0), 1, None),
    "vmap of grad": lambda f: batched(func.grad(summed(f), (0, 1)), 0, None),
    "grad of vmap": lambda f: func.grad(summed(batched(f, None, 0)), (0, 1)),
    "functionalize": func.functionalize,
}


@each_formula
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms_nest(op, shapes, transform):
    inputs = [leaf(*shape).detach() for shape in shapes]
    assert_close(transform(op)(*inputs), transform(op.formula.function)(*inputs))


def test_a_fourth_derivative_by_repeated_backward():
    x = leaf(5)
    y = ew.sin(x)
    for _ in range(4):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert_close(y, x.sin())


def test_stated_slopes_and_detach_hold_at_higher_orders():
    x = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    for op, expected in ((ew.softplus, 0.25), (ew.parse("exp(x) * detach(x + 3)"), 3)):
        (slope,) = torch.autograd.grad(op(x), x, create_graph=True)
        assert torch.autograd.grad(slope, x)[0].item() == pytest.approx(expected)


def test_an_untaken_branch_gives_zero_in_both_modes():
    op, x = ew.parse("where(x > 0, sqrt(x), 0) + sqrt(relu(x))"), torch.tensor([-1.0])
    assert func.jvp(op, (x,), (torch.full_like(x, torch.inf),))[1] == 0
    assert torch.autograd.grad(op(x.requires_grad_()), x)[0] == 0


def test_one_tensor_may_be_several_arguments_beside_numbers_and_conditions():
    def formula(a, scale, b, mask, shift=0.5):
        return torch.where(mask, a * scale, b * b + shift), a > 1

    x, mask = leaf(6), torch.rand(6) > 0.5
    for scale in (2, -1.5):
        actual, expected = [f(x, scale, x, mask) for f in (ew.fuse(formula), formula)]
        assert_close(actual, expected)
        assert not actual[1].requires_grad
        assert_close(*(torch.autograd.grad(y[0].sum(), x) for y in (actual, expected)))


def test_at_most_the_inputs_are_saved_and_the_output_where_it_loses_nothing():
    x, alpha = leaf(8, 5), leaf(5)
    assert saved_by(ew.add, x, alpha)[1] == []
    assert list(map(id, saved_by(snake, x, alpha)[1])) == [id(x), id(alpha)]
    assert list(map(id, saved_by(ew.sigmoid, x)[1])) == [id(x)]
    assert list(map(id, saved_by(ew.multiply, x, alpha.detach())[1])) != [id(x)]
    for dtype in (torch.float32, torch.bfloat16):
        y, (saved,) = saved_by(ew.parse("relu(a + b)"), leaf(8, dtype=dtype), leaf(8, dtype=dtype))
        assert saved.data_ptr() == y.data_ptr()
    y, (saved,) = saved_by(lambda x: ew.exp(x, dtype=torch.float16), x)
    assert saved is x


def test_hooks_may_change_how_a_saved_tensor_lies():
    x, alpha = leaf(8, 5), leaf(5)
    expected = with_gradients(snake, x, alpha)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.t().contiguous(), torch.t):
        assert_close(with_gradients(snake, x, alpha), expected)


def test_a_changed_input_is_noticed_and_a_changed_global_does_not_reach_back(monkeypatch):
    op, x = ew.fuse(lambda x: x * x * SCALE), leaf(3)
    y = op(x)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert_close(torch.autograd.grad((op(x) + y).sum(), x)[0], 14 * x)
    hidden = x.clone()
    y = op(hidden)
    hidden += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(use_reentrant):
    x, alpha = leaf(8, 5), leaf(5)
    checkpoint(snake, x, alpha, use_reentrant=use_reentrant).sum().backward()
    assert_close((x.grad, alpha.grad), torch.autograd.grad(snake(x, alpha).sum(), (x, alpha)))


def test_an_explicit_backward_is_itself_differentiable():
    def slopes(x, alpha, g):
        return snake.backward(x, alpha, grad=g)

    assert torch.autograd.gradcheck(slopes, (leaf(3, 2), leaf(2), leaf(3, 2)))


def test_a_weight_for_each_channel():
    x, weight = (leaf(2, 3, 3) - 1).detach().requires_grad_(), leaf(3)
    assert_close(with_gradients(ew.prelu, x, weight), with_gradients(torch.prelu, x, weight))
    assert torch.autograd.gradgradcheck(ew.prelu, (x, weight))


def test_rounding_an_output_does_not_change_a_gradient():
    a, b = (torch.tensor([x], dtype=torch.bfloat16, requires_grad=True) for x in (1, 0.002))
    _, chosen = ew.fuse(lambda a, b: (a + b, ew.where(a + b > 1, a, 0)))(a, b)
    assert torch.autograd.grad(chosen, a)[0] == 1
    x = torch.tensor([1e-8], requires_grad=True)
    assert torch.autograd.grad(ew.relu(x, dtype=torch.float16), x)[0] == 1


def test_an_input_that_feeds_only_unused_results_gets_no_gradient():
    a, b = leaf(3), leaf(3)
    ew.fuse(lambda a, b: (a * 2, a * b))(a, b)[0].sum().backward()
    assert (a.grad.tolist(), b.grad) == ([2, 2, 2], None)

"""Tensors in and out, without autograd."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

import eltwise as ew
from tests.helpers import run_python
from tests.pytorch.helpers import gated, plain_gated, plain_snake, snake

LARGE = (600, 500)


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), LARGE])
def test_tensors_get_the_same_bits_as_numpy_arrays(shape):
    x, g = torch.randn(shape), torch.randn(shape)
    for _ in range(2):
        assert np.array_equal(ew.gelu(x), ew.gelu(x.numpy()))
        assert np.array_equal(
            ew.gelu.backward(x, grad=g), ew.gelu.backward(x.numpy(), grad=g.numpy())
        )


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((torch.float16, 3), (torch.float32, 3)),
        ((torch.float16, 3), (torch.bfloat16, 3)),
        ((torch.float16, 3), (torch.float64, ())),
        ((torch.float32, ()), (torch.float64, ())),
        ((torch.bfloat16, 3), (torch.int64, 3)),
        ((torch.int32, 3), (torch.float64, ())),
        ((torch.int64, 3), (torch.uint8, 3)),
        ((torch.bool, 3), (torch.float16, 3)),
    ],
    ids=str,
)
def test_promotion_is_pytorchs(a, b):
    a, b = (torch.randint(1, 9, (3,) if shape else ()).to(dtype) for dtype, shape in (a, b))
    assert_close(ew.divide(a, b), a / b)


def test_the_default_type_is_followed():
    x = torch.arange(3)
    assert ew.exp(x).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(ew.exp(x), x.exp())
    finally:
        torch.set_default_dtype(torch.float32)
    assert ew.exp(x, dtype=torch.bfloat16).dtype == torch.bfloat16


def test_channels_last_stays():
    x = torch.randn(2, 5, 4, 3).to(memory_format=torch.channels_last)
    assert snake(x, torch.ones(5, 1, 1)).stride() == x.stride()


def test_memory_that_does_not_hold_the_values_is_not_trusted():
    z = torch.randn(5, dtype=torch.complex64)
    assert_close(ew.positive(z.imag), z.imag)
    assert_close(ew.positive(z.conj().imag), -z.imag)
    ew.exp(torch.zeros(5))
    assert_close(ew.exp(torch._efficientzerotensor(5)), torch.ones(5))


def test_meta_and_fake_tensors_get_real_shapes_and_strides():
    def call(**where):
        return gated(torch.ones(8, 3, **where).T, torch.ones(8, dtype=torch.float64, **where))

    real, meta = call(), call(device="meta")
    with FakeTensorMode():
        fake = call()
    assert len({(y.shape, y.stride(), y.dtype) for y in (real, meta, fake)}) == 1
    assert meta.is_meta


def test_a_subclass_is_replayed_and_explain_says_so():
    class Tagged(torch.Tensor):
        pass

    x, bias = torch.randn(3, 8), torch.randn(8)
    y = gated(x.as_subclass(Tagged), bias)
    assert type(y) is Tagged
    assert_close(y.as_subclass(torch.Tensor), plain_gated(x, bias))
    assert "replayed with PyTorch's operations" in gated.explain(x.as_subclass(Tagged), bias)
    assert "kernel on cpu" in gated.explain(x, bias)


def test_another_device_is_replayed_and_cannot_be_mixed():
    with FakeTensorMode():
        x = torch.ones(3, 4, device="cuda")
        assert snake(x, torch.tensor(2.0)).device == x.device
        assert "on cuda:0: the graph is replayed" in snake.explain(x, 2.0)
        with pytest.raises(ew.ArgumentError, match="`x` is on cuda:0 and `alpha` is on cpu"):
            snake(x, torch.ones(4))


def test_out_is_written_in_place_and_bumps_the_version():
    x, weight = torch.randn(4, 4), torch.ones(4, requires_grad=True)
    for _ in range(2):
        expected, loss = x + x.T, (x * weight).sum()
        assert ew.add(x, x.T, out=x) is x
        assert_close(x, expected)
        ew.relu(x, out=x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ew.exp(x.clone().requires_grad_(), out=x), "autograd cannot record"),
        (lambda x: ew.exp(x, out=x.clone().requires_grad_()), "autograd cannot record"),
        (lambda x: ew.exp(x, out=x[0].expand(3)), "broadcast"),
        (lambda x: ew.add(x, np.ones(3)), "`other` is a ndarray.*torch.as_tensor"),
        (lambda x: ew.exp(x.to(torch.complex64)), "`x` has type torch.complex64"),
        (lambda x: ew.exp(x.to_sparse()), "sparse"),
        (lambda x: ew.clamp(x.to("meta"), 2, 1), "exceeds"),
        (lambda x: ew.clamp(x.clone().requires_grad_(), 2, 1), "exceeds"),
    ],
)
def test_bad_input(call, message):
    x = torch.ones(3)
    with pytest.raises(ew.EltwiseError, match=message):
        call(x)
    assert x.tolist() == [1, 1, 1]


def test_out_does_not_write_through_to_a_lazy_copy():
    x = torch.ones(5)
    for _ in range(2):
        assert ew.add(x, 1, out=x._lazy_clone()).tolist() == [2] * 5
    assert x.tolist() == [1] * 5


def test_no_grad_and_inference_mode():
    x = torch.randn(LARGE, requires_grad=True)
    assert ew.silu(x).requires_grad
    with torch.no_grad():
        assert not ew.silu(x).requires_grad
    with torch.inference_mode():
        assert ew.silu(x, out=ew.silu(x)).is_inference()
    assert not ew.silu(x).is_inference()


def test_under_autocast_an_op_keeps_the_types_that_it_is_given():
    x, layer = torch.randn(4, 6), torch.nn.Linear(6, 6)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = layer(x)
        assert (ew.gelu(hidden).dtype, ew.gelu(x).dtype) == (torch.bfloat16, torch.float32)
        y = snake(hidden, layer.bias)
    assert_close(y, plain_snake(hidden.float(), layer.bias))
    y.sum().backward()
    assert layer.bias.grad.dtype == torch.float32


def test_the_memory_of_a_dead_result_is_used_again():
    x = torch.ones(LARGE)
    assert len({ew.relu(x).data_ptr() for _ in range(5)}) == 1


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda y: y[3:5].T, lambda held: held),
        (lambda y: y.detach(), lambda held: held),
        (lambda y: y.numpy(), torch.from_numpy),
        (lambda y: y.untyped_storage(), lambda held: torch.empty(0).set_(held)),
        (lambda y: y.__dlpack__(), torch.from_dlpack),
        (lambda y: y._lazy_clone(), lambda held: held),
        (lambda y: y * torch.ones((), requires_grad=True), lambda held: held.grad_fn._saved_self),
    ],
)
def test_memory_that_can_still_be_reached_is_never_reused(hold, read):
    x = torch.ones(LARGE)
    ew.release_memory()
    held = hold(ew.multiply(x, 2))
    for _ in range(3):
        ew.multiply(x, 5)
    assert (read(held) == 2).all()


def test_large_results_are_ordinary_tensors():
    x = torch.ones(LARGE)
    ew.relu(x).share_memory_()
    ew.relu(x).numpy()
    ew.relu(x).untyped_storage().resize_(0)
    y = ew.relu(x)
    assert not y.is_shared()
    assert not y._is_view()
    assert y.untyped_storage().nbytes() == y.nbytes
    assert_close(pickle.loads(pickle.dumps(y.add_(1))), x + 1)
    assert y.resize_(1000, 1000).fill_(3).sum() == 3e6


def test_a_model_that_holds_ops_is_saved_and_copied():
    model = torch.nn.Sequential(
        ew.nn.Fused(ew.fuse(lambda x, w: torch.tanh(x * w)), {"w": torch.randn(3)}), ew.nn.XIELU(3)
    )
    x, file = torch.randn(2, 3), io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for twin in (torch.load(file, weights_only=False), copy.deepcopy(model)):
        assert torch.equal(twin(x), model(x))


def test_pytorchs_threads_are_borrowed_and_not_missed_after_a_fork():
    output = run_python("""
        import os, torch
        torch.set_num_threads(3)
        x = torch.ones(2_000_000)
        x.exp()
        from tests.helpers import lasting_threads
        before = lasting_threads()
        ew.exp(x), ew.exp(x)
        print(lasting_threads() - before, flush=True)
        if not (child := os.fork()):
            os._exit(int(ew.multiply(x, 3)[-1].item()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """)
    assert output.split() == ["0", "3"]


class _Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return ew.square(torch.full(LARGE, float(index)))


def test_results_cross_between_processes():
    ew.square(torch.ones(LARGE))
    batches = list(torch.utils.data.DataLoader(_Squares(), batch_size=None, num_workers=2))
    assert [batch.unique().item() for batch in batches] == [0, 1, 4, 9, 16, 25]


def test_large_integers_are_told_apart():
    i, x = torch.tensor([16777216, 1700000001]), torch.ones(2)
    assert not ew.equal(i, i + 1).any()
    assert_close(ew.fuse(lambda x, i: x * (i % 2))(x, i), x * (i % 2))


def test_a_0_d_tensor_keeps_its_precision_until_it_meets_one_with_axes():
    def formula(x, t, beta):
        return x * (1 - beta) * 1e4, t * t

    inputs = (
        torch.ones(3, dtype=torch.float16),
        torch.tensor(300.0),
        torch.tensor(0.999999, dtype=torch.float64),
    )
    first, second = ew.fuse(formula)(*inputs)
    assert_close(first, torch.full((3,), 0.01, dtype=torch.float16))
    assert_close(second, torch.tensor(90000.0))


def test_a_0_d_tensor_is_still_an_array():
    def formula(x, t):
        doubled = t * 2
        doubled.add_(1)
        return ew.reglu(x, doubled)

    assert ew.fuse(formula)(torch.ones(2), torch.tensor(3.0)).tolist() == [7, 7]


class _Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.op = 2.0, ew.fuse(self.forward)

    def forward(self, x):
        return x * self.scale


def test_an_op_made_from_a_method_follows_its_objects_copy():
    model = _Scaled()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.scale = 10.0
        assert (twin.op(1.0), model.op(1.0)) == (10, 2)

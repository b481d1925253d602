"""Results that are computed in pieces equal those of one call."""

import numpy as np
import pytest
import torch

import eltwise as ew
from eltwise.calls.formula import leaves_of
from eltwise.cli import pieces
from tests.helpers import assert_same_bits

pytestmark = pytest.mark.usefixtures("small_pieces")


def mixed(a, b, c):
    return a * b + c * a * a


def on_axis_0(x, scale):
    top, bottom = ew.split(x, 2, axis=0)
    return top * bottom * scale


def packed_with_bias(x, bias):
    gate, up = ew.split(x + bias, 2, interleaved=True)
    return gate * up, x * 2


def assembled(result, order):
    flat = np.concatenate([piece.ravel("K").copy() for piece in result.pieces(order)])
    return flat.reshape(result.shape, order=order)


def job_for(function, arrays):
    op = ew.fuse(function)
    return pieces.Job(op, dict(zip(op.formula.named, arrays, strict=True)), None)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: ew.swiglu(x), [(13, 8)]),
        (lambda x: ew.swiglu(x), [(3, 80)]),
        (lambda x: ew.swiglu(x), [(90,)]),
        (lambda x, y: ew.swiglu(x) * y, [(40, 2), (40, 30)]),
        (on_axis_0, [(12, 9), (6, 1)]),
        (packed_with_bias, [(11, 6), (6,)]),
        (lambda x, w: ew.prelu(x, w), [(2, 30, 4), (30,)]),
        (lambda x, w: ew.prelu(x, w) + w, [(2, 30, 30), (30,)]),  # w goes along two axes
        (lambda a, b: (a * a, b * b), [(70,), (3, 31)]),
        (lambda a, b: (a * b, b * b), [(3, 40), (40,)]),
        (lambda a, b: a * a, [(60,), (60,)]),
        (lambda a, b: a * b, [(0, 60), (60,)]),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_splits_channels_and_several_results(function, shapes, order, rng):
    op, arrays = ew.fuse(function), [rng.standard_normal(shape) for shape in shapes]
    values = leaves_of(op(*arrays))
    upstream = [rng.standard_normal(value.shape) for value in values]
    job = job_for(function, arrays)

    for result, expected in zip(job.values(), values, strict=True):
        assert_same_bits(assembled(result, order), expected)
    gradients = job.gradients(op.formula.named, upstream)
    for result, expected in zip(gradients, op.backward(*arrays, grad=tuple(upstream)), strict=True):
        np.testing.assert_allclose(assembled(result, order), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_random_broadcasts_against_pytorch(seed):
    rng = np.random.default_rng(seed)
    whole = rng.choice([2, 3, 7, 29], 3)

    def broadcasting_to(shape):
        kept = np.where(rng.random(len(shape)) < 0.7, shape, 1)[rng.integers(2) :]
        return np.asarray(rng.standard_normal(kept), order=rng.choice(["C", "F"]))

    arrays = [broadcasting_to(whole) for _ in range(3)]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    value = mixed(*tensors)
    upstream = broadcasting_to(value.shape)
    slopes = torch.autograd.grad(value, tensors, torch.tensor(upstream).expand_as(value))

    job = job_for(mixed, arrays)
    results = [*job.values(), *job.gradients("abc", [upstream])]
    for result, expected in zip(results, [value.detach(), *slopes], strict=True):
        np.testing.assert_allclose(assembled(result, result.best_order), expected, atol=1e-11)


@pytest.mark.parametrize("shape", [(999,), (2, 501), (1, 333, 3), (2, 3, 97)])
def test_no_piece_is_larger_than_the_limit_and_progress_adds_up(shape):
    job, done = job_for(lambda x: x + 1, [np.zeros(shape)]), []
    job.on_progress = done.append
    (result,) = job.values()
    assert max(piece.nbytes for piece in result.pieces("C")) <= pieces.PIECE_BYTES
    assert sum(done) == result.nbytes


def test_a_half_precision_sum_is_not_rounded_between_pieces():
    x, scale = np.ones((5000, 1), np.float16), np.ones(1, np.float16)
    (gradient,) = job_for(lambda x, scale: x * scale, [x, scale]).gradients(["scale"], [1.0])
    assert assembled(gradient, "C") == 5000

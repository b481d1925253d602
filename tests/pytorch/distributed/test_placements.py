"""Values, gradients and communication for each way of laying operands over a mesh."""

import random

import pytest
import torch
import torch.nn.functional as F

import eltwise as ew
from tests.pytorch.distributed.checks import (
    S0,
    S1,
    S2,
    P,
    R,
    assert_matches,
    collectives,
    compare,
    derivatives,
    kernels_only,
    placed_like,
    spread,
    strided,
    values,
)
from tests.pytorch.distributed.ranks import mesh, on_every_rank
from tests.pytorch.helpers import as_tuple, plain_gated, plain_pair, plain_snake


def plain_interleaved(packed):
    return F.silu(packed[..., ::2]) * packed[..., 1::2]


def plain_unrelated(a, b):
    return a.sin(), b.cos()


def plain_exp_of_sum(a, b):
    return (a + b).exp()


# An op, and what it means in PyTorch.
OPS = {
    function.__name__.removeprefix("plain_"): (ew.fuse(function), function)
    for function in (plain_snake, plain_gated, plain_pair, plain_unrelated, plain_exp_of_sum)
} | {
    "interleaved": (lambda x: ew.swiglu(x, interleaved=True), plain_interleaved),
    "prelu": (lambda x, w: ew.prelu(x - 1, w).sin(), lambda x, w: F.prelu(x - 1, w).sin()),
}
LINE, GRID = (4,), (2, 2)
NESTED = (strided(0, 2), S0)  # what FSDP2 makes of a weight that tensor parallelism has sharded

# The op, the mesh, the arguments, and the placements of the first result.
AGREEING = {
    "data parallel": ("snake", LINE, [((8, 3, 5), S0), ((3, 1), R)], (S0,)),
    "model parallel": ("snake", LINE, [((2, 8, 5), S1), ((8, 1), S0)], (S1,)),
    "uneven": ("snake", LINE, [((7, 5), S0), ((5,), R)], (S0,)),
    "empty": ("snake", LINE, [((2, 5), S0), ((5,), R)], (S0,)),
    "one row": ("snake", LINE, [((1, 5), S0), ((1, 5), S0)], (S0,)),
    "empty parameter": ("snake", LINE, [((3, 5), S1), ((5,), S0)], (S1,)),
    "0-d parameter": ("snake", LINE, [((6, 5), S0), ((), R)], (S0,)),
    "number": ("snake", LINE, [((6, 5), S1), 1.5], (S1,)),
    "replicated": ("snake", LINE, [((6, 5), R), ((5,), R)], (R,)),
    "grid": ("snake", GRID, [((5, 3, 4), S0, S1), ((3, 1), R, S0)], (S0, S1)),
    "grid, one axis": ("snake", GRID, [((3, 4), S0, S0), ((4,), R, R)], (S0, S0)),
    "grid, half used": ("snake", GRID, [((5, 4), R, S0), ((4,), R, R)], (R, S0)),
    "outer product": ("snake", GRID, [((5, 1), S0, R), ((3,), R, S0)], (S0, S1)),
    "FSDP over TP": ("snake", GRID, [((8, 3), *NESTED), ((3,), R, R)], NESTED),
    "strided": ("snake", LINE, [((16, 3), strided(0, 2)), ((3,), R)], (strided(0, 2),)),
    "saved output": ("exp_of_sum", LINE, [((5, 3), S0), ((3,), R)], (S0,)),
    "a result is repeated": ("pair", GRID, [((5, 4), S0, S1), ((4,), R, S0)], (S0, S1)),
    "unrelated results": ("unrelated", LINE, [((5, 4), S0), ((3, 6), S1)], (S0,)),
    "channels": ("prelu", LINE, [((2, 8, 3), S1), ((8,), S0)], (S1,)),
    "split elsewhere": ("gated", LINE, [((5, 6), S0), ((6,), R)], (S0,)),
    "interleaved": ("interleaved", GRID, [((3, 8), S1, S1)], (S1, S1)),
    "halves": ("gated", LINE, [((3, 16), strided(1, 2)), ((16,), strided(0, 2))], (S1,)),
}  # fmt: skip
# The same, and then how many collectives forward takes.
DISAGREEING = {
    "sliced": ("snake", LINE, [((2, 7), S1), ((7,), R)], (S1,), 0),
    "sliced, the larger": ("snake", LINE, [((2, 7), R), ((7,), S0)], (S1,), 0),
    "two axes": ("snake", LINE, [((5, 6), S0), ((5, 6), S1)], (S0,), 1),
    "the smaller moves": ("snake", LINE, [((6,), S0), ((5, 6), S0)], (S0,), 1),
    "stretched shard": ("snake", LINE, [((5, 6), R), ((1, 6), S0)], (R,), 1),
    "partial": ("snake", LINE, [((5, 6), P), ((6,), R)], (R,), 1),
    "partial, scattered": ("snake", LINE, [((5, 6), P), ((6,), S0)], (S1,), 1),
    "partial on a grid": ("snake", GRID, [((5, 6), S0, P), ((6,), P, R)], (S0, R), 2),
    "crossed": ("snake", GRID, [((4, 6), R, S0), ((4, 1), S0, S0)], (R, S0), None),
    "strided and not": ("snake", GRID, [((8, 3), *NESTED), ((8, 1), S0, S0)], NESTED, None),
    "halves on other ranks": ("gated", LINE, [((3, 16), S1), ((16,), R)], (S1,), 1),
    "halves, nested": ("gated", GRID, [((16,), S0, strided(0, 2)), ((), P, P)], (S0, R), None),
    "halves, crossed": ("gated", GRID, [((16,), P, strided(0, 2)), ((16,), S0, P)], (R, S0), None),
    "uneven halves": ("gated", LINE, [((3, 6), S1), ((6,), R)], (R,), 1),
    "uneven pairs": ("interleaved", LINE, [((3, 12), S1)], (R,), 1),
}  # fmt: skip


def made(on, arguments):
    return [
        spread(values(*item[0]).requires_grad_(), on, *item[1:]) if type(item) is tuple else item
        for item in arguments
    ]


@pytest.mark.parametrize("case", AGREEING)
@on_every_rank
def test_layouts_that_agree_communicate_nothing_either_way(case):
    name, shape, arguments, placements = AGREEING[case]
    compare(*OPS[name], mesh(*shape), *arguments)
    inputs = made(mesh(*shape), arguments)
    with collectives(mesh(*shape), 0):
        result, *_ = derivatives(OPS[name][0], inputs, 1, placed_like)
    assert result.placements == placements


@pytest.mark.parametrize("case", DISAGREEING)
@on_every_rank
def test_layouts_that_disagree_are_redistributed(case):
    name, shape, arguments, placements, count = DISAGREEING[case]
    result, *_ = compare(*OPS[name], mesh(*shape), *arguments)
    assert result.placements == placements
    if count is not None:
        inputs = made(mesh(*shape), arguments)
        with collectives(mesh(*shape), count):
            OPS[name][0](*inputs)


@pytest.mark.parametrize("case", AGREEING | DISAGREEING)
@on_every_rank
def test_third_derivatives(case):
    name, shape, arguments, *_ = (AGREEING | DISAGREEING)[case]
    compare(*OPS[name], mesh(*shape), *arguments, order=3)


@on_every_rank
def test_a_replicated_parameter_gets_a_partial_gradient_as_from_pytorch():
    inputs = made(mesh(*GRID), [((6, 4, 3), S0, S1), ((4, 1), R, S0)])
    ours, theirs = (derivatives(item, inputs, 1, placed_like) for item in OPS["snake"])
    assert [item.placements for item in ours] == [(S0, S1), (S0, S1), (P, S0)]
    assert [item.placements for item in ours] == [item.placements for item in theirs]


@pytest.mark.parametrize("reduction", ["avg", "max"])
@on_every_rank
def test_other_kinds_of_partial_input_are_reduced(reduction):
    whole = values(8, 3)
    reduce = {"avg": torch.mean, "max": torch.amax}[reduction]
    partial = reduce(spread(whole, mesh(*LINE), S0), 0)
    assert partial.placements[0].is_partial(reduction)
    assert_matches(ew.sin(partial), reduce(whole, 0).sin())


@on_every_rank
def test_the_masked_result_of_a_sharded_embedding_is_reduced():
    table = values(8, 3)
    for _ in range(2):
        tokens = torch.randint(8, (5,))
        rows = F.embedding(spread(tokens, mesh(*LINE), R), spread(table, mesh(*LINE), S0))
        assert_matches(ew.sin(rows), table[tokens].sin())


@on_every_rank
def test_the_strided_shards_of_a_reshape_stay_where_they_are():
    whole = values(2, 4, 6)
    flat = spread(whole, mesh(*GRID), S1, S2).view(8, 6)
    with collectives(mesh(*GRID), 0):
        result = ew.sin(flat).view(2, 4, 6)
    assert_matches(result, whole.sin())


def random_placements(rng, shape, dims):
    return [rng.choice([R, P, *(S0, S1, S2)[: len(shape)] * 2]) for _ in range(dims)]


@pytest.mark.parametrize("seed", range(4))
@on_every_rank
def test_random_shapes_and_placements(seed):
    rng = random.Random(seed)
    for _ in range(12):
        on, name = mesh(*rng.choice([LINE, GRID, GRID])), rng.choice(["snake", "gated", "pair"])
        full = [rng.choice([1, 2, 3, 4, 5, 8]) for _ in range(rng.randint(1, 3))]
        full[-1] *= 2 if name == "gated" else 1
        other = [rng.choice([1, n, n]) for n in full[rng.randint(0, len(full)) :]]
        arguments = [(item, *random_placements(rng, item, on.ndim)) for item in (full, other)]

        def anywhere(weight, tensor, on=on):
            return spread(weight, on, *random_placements(rng, weight.shape, on.ndim))

        try:
            compare(*OPS[name], on, *arguments, like=anywhere)
            wholes = [values(*item[0]).requires_grad_() for item in arguments]
            results = as_tuple(OPS[name][1](*wholes))
            grads = tuple(values(*item.shape) for item in results)
            inputs = [
                spread(x.detach(), on, *item[1:]) for x, item in zip(wholes, arguments, strict=True)
            ]
            with kernels_only():
                found = OPS[name][0].backward(*inputs, grad=tuple(anywhere(g, None) for g in grads))
            assert_matches(found, torch.autograd.grad(results, wholes, grads))
        except Exception as error:
            error.add_note(f"{name} of {arguments}")
            raise

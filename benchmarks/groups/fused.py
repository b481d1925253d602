"""Formulas from real models, forward plus backward."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch.nn import functional

import eltwise as ew
from benchmarks.cell import Cell, Options, Pass, Record, Spellings
from benchmarks.group import Group
from benchmarks.inputs import Domain, K, M, Shape, arrays, normal, odd_shape
from benchmarks.scores import Verdict, mean_at_least, none_below
from benchmarks.usage import PROBABILITY, SCALE, USAGE, xielu

SIZES = {"1M": M, "8M": 8 * M}


@ew.fuse
def bias_gelu(x, bias):
    return ew.gelu(x + bias)


@ew.fuse
def snake(x, alpha):
    return x + ew.sin(alpha * x) ** 2 / alpha


@ew.fuse
def mish(x):
    return x * ew.tanh(ew.softplus(x))


@ew.fuse
def lstm(gates, state):
    admit, forget, candidate, emit = ew.split(gates, 4)
    state = ew.sigmoid(forget) * state + ew.sigmoid(admit) * ew.tanh(candidate)
    return ew.sigmoid(emit) * ew.tanh(state), state


def _torch_lstm(gates: Any, state: Any) -> Any:
    admit, forget, candidate, emit = gates.chunk(4, -1)
    state = torch.addcmul(forget.sigmoid() * state, admit.sigmoid(), candidate.tanh())
    return emit.sigmoid() * state.tanh(), state


def _jax_lstm(gates: Any, state: Any) -> Any:
    admit, forget, candidate, emit = jnp.split(gates, 4, -1)
    state = jax.nn.sigmoid(forget) * state + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
    return jax.nn.sigmoid(emit) * jnp.tanh(state), state


def _torch_swiglu(packed: Any) -> Any:
    gate, up = packed.chunk(2, -1)
    return functional.silu(gate) * up


def _cell(
    name: str,
    op: ew.Op,
    spellings: Spellings,
    operands: Sequence[tuple[Domain, Shape]],
    results: Sequence[Shape] = (),
    **fields: Any,
) -> Cell:
    """By default there is one result, shaped like the first operand."""
    grads = [(normal, shape) for shape in results or [operands[0][1]]]
    spellings = Spellings(spellings.torch, spellings.jax)
    draw = arrays(*operands, *grads)
    return Cell(name, op, draw, spellings, passes=Pass.BOTH, results=len(grads), **fields)


def cells_of_size(options: Options, elements: int) -> Iterator[Cell]:
    def shape_of(elements: int, usual: Shape, tiny: Shape) -> Shape:
        return odd_shape(options, elements, *(usual if elements > K else tiny))

    images = batch, channels, height, width = shape_of(elements, (64, 28, 28), (13, 5, 5))
    for order, shape, bias in (
        ("NCHW", images, (channels, 1, 1)),
        ("channels-last", (batch, height, width, channels), (channels,)),
    ):
        yield _cell(
            f"combine, bias, {order}",
            ew.combine,
            Spellings(lambda x, bias: (x + bias).relu_(), lambda x, bias: jax.nn.relu(x + bias)),
            [(normal, shape), (normal, bias)],
            settings={"activation": "relu"},
        )

    tokens = rows, features = shape_of(elements, (1024,), (96,))
    yield _cell(
        "bias-GELU",
        bias_gelu,
        Spellings(
            lambda x, bias: functional.gelu(x + bias),
            lambda x, bias: jax.nn.gelu(x + bias, approximate=False),
        ),
        [(normal, tokens), (normal, (features,))],
    )
    yield _cell(
        "SwiGLU, packed",
        ew.swiglu,
        Spellings(_torch_swiglu, lambda x: USAGE["swiglu"].spellings.jax(*jnp.split(x, 2, -1))),
        [(normal, (rows, 2 * features))],
        [tokens],
    )
    audio = shape_of(elements, (32, 4096), (3, 112))
    yield _cell("Snake", snake, USAGE["snake"].spellings, [(normal, audio), (SCALE, (audio[1], 1))])
    yield _cell(
        "xIELU",
        ew.xielu,
        Spellings(partial(xielu, torch), partial(xielu, jnp)),
        [(normal, tokens), (SCALE, (1,)), (SCALE, (1,))],
    )
    yield _cell(
        "Mish, written out",
        mish,
        Spellings(
            lambda x: x * functional.softplus(x).tanh(), lambda x: x * jnp.tanh(jax.nn.softplus(x))
        ),
        [(normal, tokens)],
    )
    state = shape_of(elements // 4, (512,), (48,))
    yield _cell(
        "LSTM gates",
        lstm,
        Spellings(_torch_lstm, _jax_lstm),
        [(normal, (state[0], 4 * state[1])), (normal, state)],
        [state, state],
    )
    yield _cell(
        "binary cross-entropy",
        ew.binary_cross_entropy_with_logits,
        USAGE["binary_cross_entropy_with_logits"].spellings,
        [(normal, tokens), (PROBABILITY, tokens)],
        wrt=("x",),
    )


def cells(options: Options) -> Iterator[Cell]:
    for size, elements in SIZES.items():
        for cell in cells_of_size(options, elements):
            yield replace(cell, name=f"{cell.name} {size}")


def verdicts(records: Sequence[Record]) -> Iterator[Verdict]:
    yield from mean_at_least(3, records)
    yield from none_below(1.5, records)


GROUP = Group(
    "float32, forward and then backward, as two calls. Inductor and JAX each enter twice: saving "
    "what they choose between the calls, and as two plain functions that recompute. Eager PyTorch "
    "uses autograd. NumPy and numexpr cannot differentiate, and take no part.",
    cells,
    verdicts,
    quick=r"^bias-GELU 1M$",
)

"""The best-known ops, forward and backward, from 1K to 32M elements."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.special
import torch

from benchmarks.cell import Cell, Options, Pass, Record, Spellings
from benchmarks.group import Group
from benchmarks.inputs import K, M, Shape, arrays, normal, odd_shape
from benchmarks.peers.jax_jit import pullback
from benchmarks.scores import (
    AT_THE_FLOOR,
    Verdict,
    every_cell,
    floor_share,
    mean_at_least,
    none_below,
)
from benchmarks.usage import (
    GELU_CUBIC,
    GELU_LINEAR,
    GELU_SIGMOID,
    GELU_TANH,
    PROBABILITY,
    USAGE,
    np_sigmoid,
)
from eltwise.op import CATALOGUE

SIZES = {"1K": K, "64K": 64 * K, "1M": M, "32M": 32 * M}
aten = torch.ops.aten


def _native(operator: Any, *settings: Any, **named: Any) -> Callable[..., Any]:
    """The kernel that autograd would run, called without autograd."""
    allocating, preallocated = operator.default, operator.grad_input

    def backward(x: torch.Tensor, grad: torch.Tensor, out: torch.Tensor | None = None) -> Any:
        if out is None:
            return allocating(grad, x, *settings, **named)
        return preallocated(grad, x, *settings, **named, grad_input=out)

    return backward


_torch_relu = _native(aten.threshold_backward, 0)
_torch_silu = _native(aten.silu_backward)


def _torch_select(cond: Any, a: Any, b: Any, grad: Any, out: Any = (None, None)) -> Any:
    first = torch.mul(grad, cond.abs().lt_(1e-5), out=out[0])
    return first, torch.sub(grad, first, out=out[1])


def _torch_combine(y: Any, grad: Any, out: Any = (None, None)) -> Any:
    passed = _torch_relu(y, grad, out[1])
    return torch.mul(passed, 0.5, out=out[0]), passed.mul_(2.0)


def _np_select(cond: Any, a: Any, b: Any, grad: Any, out: Any = (None, None)) -> Any:
    first = np.multiply(grad, abs(cond) < 1e-5, out=out[0])
    return first, np.subtract(grad, first, out=out[1])


def _np_combine(y: Any, grad: Any, out: Any = (None, None)) -> Any:
    passed = grad * (y > 0)
    return np.multiply(passed, 0.5, out=out[0]), np.multiply(passed, 2.0, out=out[1])


def _np_self_gated(logit: Any, x_times_logit_slope: Any, grad: Any, out: Any = None) -> Any:
    gate = np_sigmoid(logit)
    return np.multiply(grad, gate * (1 + x_times_logit_slope * (1 - gate)), out=out)


def _np_gelu(x: Any, grad: Any, out: Any = None) -> Any:
    slope = scipy.special.ndtr(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return np.multiply(grad, slope, out=out)


def _np_gelu_tanh(x: Any, grad: Any, out: Any = None) -> Any:
    linear, cubic = GELU_LINEAR * x, GELU_CUBIC * x * x * x
    return _np_self_gated(linear + cubic, linear + 3 * cubic, grad, out)


def _ne_self_gated(logit: str, x_times_logit_slope: str) -> str:
    gate = f"(1.0 / (1.0 + exp(-{logit})))"
    return f"b * {gate} * (1.0 + {x_times_logit_slope} * (1.0 - {gate}))"


# Functions of the operands and the gradient. Where JAX's is left out, it derives its own.
_BACKWARD = {
    "gelu": Spellings(_native(aten.gelu_backward), numpy=_np_gelu),
    "gelu tanh": Spellings(
        _native(aten.gelu_backward, approximate="tanh"),
        numpy=_np_gelu_tanh,
        numexpr=_ne_self_gated(
            f"a * ({GELU_LINEAR} + {GELU_CUBIC} * a * a)",
            f"a * ({GELU_LINEAR} + {3 * GELU_CUBIC} * a * a)",
        ),
    ),
    "gelu sigmoid": Spellings(
        lambda x, grad, **out: _torch_silu(1.702 * x, grad, **out),
        numpy=lambda x, grad, **out: _np_self_gated(logit := 1.702 * x, logit, grad, **out),
        numexpr=_ne_self_gated("1.702 * a", "1.702 * a"),
    ),
    "relu": Spellings(
        _torch_relu,
        numpy=lambda x, grad, **out: np.multiply(grad, x > 0, **out),
        numexpr="where(a > 0, b, 0.0)",
    ),
    "leaky_relu": Spellings(
        _native(aten.leaky_relu_backward, 0.01, False),
        numpy=lambda x, grad, **out: np.multiply(grad, np.maximum(x > 0, np.float32(0.01)), **out),
        numexpr="where(a > 0, b, 0.01 * b)",
    ),
    "sigmoid": Spellings(
        _native(aten.sigmoid_backward),
        lambda y, grad: grad * y * (1 - y),
        lambda y, grad, **out: np.multiply(grad, y * (1 - y), **out),
        "b * a * (1.0 - a)",
    ),
    "silu": Spellings(
        _torch_silu,
        numpy=lambda x, grad, **out: _np_self_gated(x, x, grad, **out),
        numexpr=_ne_self_gated("a", "a"),
    ),
    "clamp": Spellings(
        _native(aten.hardtanh_backward, -1.0, 2.0),  # one kernel; clamp's own takes four
        numpy=lambda x, grad, **out: np.multiply(grad, (x >= -1) & (x <= 2), **out),
        numexpr="where((a >= -1) & (a <= 2), b, 0.0)",
    ),
    "select": Spellings(
        _torch_select,
        lambda *args: pullback(USAGE["select"].spellings.jax)(*args)[1:],
        _np_select,
        ("where(abs(a) < 1.0e-5, d, 0.0)", "where(abs(a) < 1.0e-5, 0.0, d)"),
    ),
    "combine": Spellings(
        _torch_combine,
        lambda y, grad: (0.5 * (passed := grad * (y > 0)), 2.0 * passed),
        _np_combine,
        ("where(a > 0, 0.5 * b, 0.0)", "where(a > 0, 2.0 * b, 0.0)"),
    ),
}
# Every side starts these from the forward result, which has this domain.
_FROM_OUTPUT = {"sigmoid": PROBABILITY, "combine": lambda rng, shape: normal(rng, shape).clip(0)}
_WRT = {"select": ("if_true", "if_false"), "combine": ("a", "b")}
_UNREAD = {"select": (1, 2)}
_USAGE = USAGE | {"gelu tanh": GELU_TANH, "gelu sigmoid": GELU_SIGMOID}


def forward_cell(name: str, shape: Shape) -> Cell:
    """For any op of the catalogue, or a form of GELU."""
    usage = _USAGE[name]
    draw = arrays(*((domain, shape) for domain in usage.domains))
    op = CATALOGUE[name.split()[0]]
    return Cell(f"{name} forward", op, draw, usage.spellings, usage.settings)


def backward_cell(name: str, shape: Shape) -> Cell:
    forward, spellings = forward_cell(name, shape), _BACKWARD[name]
    domains = (_FROM_OUTPUT[name],) if name in _FROM_OUTPUT else _USAGE[name].domains
    return replace(
        forward,
        name=f"{name} backward",
        draw=arrays(*((domain, shape) for domain in (*domains, normal))),
        spellings=replace(spellings, jax=spellings.jax or pullback(forward.spellings.jax)),
        passes=Pass.BACKWARD_FROM_OUTPUT if name in _FROM_OUTPUT else Pass.BACKWARD,
        wrt=_WRT.get(name),
        unread=_UNREAD.get(name, ()),
    )


def cells(options: Options) -> Iterator[Cell]:
    for size, elements in SIZES.items():
        shape = odd_shape(options, elements)
        for name in _BACKWARD:
            for cell in (forward_cell(name, shape), backward_cell(name, shape)):
                yield replace(cell, name=f"{cell.name} {size}")


def verdicts(records: Sequence[Record]) -> Iterator[Verdict]:
    yield from mean_at_least(2, records)
    large = [record for record in records if not record["cell"].endswith(" 1K")]
    yield from none_below(1, large, "cell of 64K or more")
    yield from every_cell(
        f"32M, preallocated: at least {AT_THE_FLOOR:.0%} of the floor's rate",
        [record for record in records if record["cell"].endswith(" 32M")],
        lambda record: floor_share(record, preallocated=True) >= AT_THE_FLOOR,
        lambda record: f"{floor_share(record, preallocated=True):.0%}",
    )


GROUP = Group(
    "float32. PyTorch's backward is its native kernel, without autograd. For sigmoid and combine "
    "(`relu(0.5 a + 2 b)`), every side's backward starts from the forward result.",
    cells,
    verdicts,
    quick=r"^(gelu forward 1M|silu backward 64K)$",
)

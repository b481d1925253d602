import torch

import eltwise as ew


def plain_snake(x, alpha):
    return x + torch.sin(alpha * x).pow(2) / alpha


def plain_gated(packed, bias):
    gate, up = (packed + bias).chunk(2, dim=-1)
    return torch.nn.functional.silu(gate) * up


def plain_pair(a, b):
    return torch.tanh(a) * b, b.exp() * 3


snake, gated, pair = map(ew.fuse, (plain_snake, plain_gated, plain_pair))
# Each with the shapes of its arguments.
FORMULAS = {
    "snake": (snake, [(2, 3, 4), (3, 1)]),
    "packed": (gated, [(3, 6), (6,)]),
    "two outputs": (pair, [(3, 4), (4,)]),
    "saves its output": (ew.fuse(lambda a, b: (a + b).exp()), [(3, 4), (3, 1)]),
}


def leaf(*shape, dtype=torch.float64):
    return (torch.rand(shape, dtype=dtype) + 0.5).requires_grad_()


def as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def with_gradients(function, *inputs):
    """The outputs, and the gradients of a fixed, uneven loss on them."""
    outputs = as_tuple(function(*inputs))
    loss = sum((y * torch.linspace(-1, 2, y.numel()).reshape(y.shape)).sum() for y in outputs)
    return outputs, torch.autograd.grad(
        loss, [x for x in inputs if torch.is_tensor(x) and x.requires_grad]
    )


def saved_by(function, *inputs):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        return function(*inputs), saved

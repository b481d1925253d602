"""What PyTorch's state may and may not be while a formula is traced."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import _disable_current_modes

from eltwise.arrays.tensor import PLAIN_TYPES
from eltwise.graph.symbol import UntraceableError
from eltwise.graph.trace import is_tracing


@contextmanager
def neutral_modes() -> Iterator[None]:
    """A trace serves calls in every mode, and the constants that it makes must be real."""
    gradients = nullcontext() if torch.is_grad_enabled() else torch.enable_grad()
    with _disable_current_modes(), gradients:
        yield


def check_gradients_flow() -> None:
    if not torch.is_grad_enabled() and is_tracing():
        raise UntraceableError(
            "computes under torch.no_grad() or inside an autograd.Function",
            "Stop a gradient with detach: x + (f(x) - x).detach() passes one straight through.",
        )


def constant_in(tensor: torch.Tensor) -> float | None:
    """The value of a 0-d constant, as in `torch.sqrt(torch.tensor(2 / math.pi))`."""
    is_constant = type(tensor) in PLAIN_TYPES and tensor.ndim == 0 and not tensor.requires_grad
    return float(tensor) if is_constant else None

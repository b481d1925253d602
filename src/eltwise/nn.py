"""`torch.nn` modules: one for any op, and the activations that have parameters."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from eltwise.errors import ArgumentError
from eltwise.op import Op, fuse
from eltwise.ops.learnable import snake, snake_beta, xielu
from eltwise.ops.rectifiers import leaky_relu
from eltwise.ops.smooth import softplus


class Fused(torch.nn.Module):
    """Any op or formula as a module. `forward` passes on its inputs, then what is given here.

    Each of `parameters` becomes a trainable parameter of that name, and is passed under it. With an
    `axis`, those of one dimension lie along that axis of the first input; otherwise they broadcast
    as they are. `settings` are the op's other keywords.
    """

    def __init__(
        self,
        op: Callable[..., Any],
        parameters: Mapping[str, torch.Tensor] | None = None,
        *,
        axis: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.op = op = op if isinstance(op, Op) else fuse(op)
        self.axis = axis
        self.settings = settings
        self.passed = tuple(parameters or ())
        unknown = [
            name for name in (*self.passed, *settings) if name not in (*op.formula.named, "dtype")
        ]
        if unknown:
            raise ArgumentError(f"Fused: `{unknown[0]}` is not an argument of {op.formula}.")
        if tensors := [name for name, value in settings.items() if torch.is_tensor(value)]:
            raise ArgumentError(f"Fused: `{tensors[0]}` is a tensor. Put it in `parameters`.")
        for name, value in (parameters or {}).items():
            if not isinstance(value, torch.nn.Parameter):  # one that is may be shared on purpose
                value = torch.nn.Parameter(torch.as_tensor(value).detach().clone())
            self.register_parameter(name, value)

    def forward(self, x: torch.Tensor, *others: Any) -> Any:
        return self.op(x, *others, **self._keywords(x))

    def _keywords(self, x: torch.Tensor) -> dict[str, Any]:
        return {name: self._aligned(getattr(self, name), x) for name in self.passed} | self.settings

    def _aligned(self, parameter: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        if self.axis is None or parameter.ndim != 1:
            return parameter
        if not -x.ndim <= self.axis < x.ndim:
            raise ArgumentError(
                f"{type(self).__name__}: the input has no axis {self.axis} for channels."
            )
        after = x.ndim - 1 - self.axis % x.ndim
        return parameter.view(-1, *[1] * after) if after else parameter

    def extra_repr(self) -> str:
        shapes = [f"{name}={tuple(getattr(self, name).shape)}" for name in self.passed]
        axis = {} if self.axis is None else {"axis": self.axis}
        settings = [f"{name}={value!r}" for name, value in (axis | self.settings).items()]
        return ", ".join([self.op.__name__, *shapes, *settings])


class _Learnable(Fused):
    """Its result has the input's type even if the parameters are wider, as under autocast."""

    def __init__(self, op: Op, channels: int | None, axis: int, **initial: float) -> None:
        shape = () if channels is None else (channels,)
        values = {name: torch.full(shape, float(value)) for name, value in initial.items()}
        super().__init__(op, values, axis=axis)

    def _keywords(self, x: torch.Tensor) -> dict[str, Any]:
        return super()._keywords(x) | {"dtype": x.dtype if x.is_floating_point() else None}


class PReLU(_Learnable):
    """Leaky ReLU with a trained `weight` for each channel, or one for all if `channels` is None."""

    def __init__(self, channels: int | None = None, init: float = 0.25, *, axis: int = 1) -> None:
        super().__init__(_prelu, channels, axis, weight=init)


class Snake(_Learnable):
    """`x + sin²(alpha * x) / alpha` with a trained `alpha` for each channel."""

    def __init__(self, channels: int | None = None, alpha: float = 1.0, *, axis: int = 1) -> None:
        super().__init__(snake, channels, axis, alpha=alpha)


class SnakeBeta(_Learnable):
    """`x + sin²(alpha * x) / beta` with a trained `alpha` and `beta` for each channel."""

    def __init__(
        self, channels: int | None = None, alpha: float = 1.0, beta: float = 1.0, *, axis: int = 1
    ) -> None:
        super().__init__(snake_beta, channels, axis, alpha=alpha, beta=beta)


class XIELU(_Learnable):
    """xIELU. It trains raw values, so that `alpha_p` stays above 0 and `alpha_n` above `beta`."""

    def __init__(
        self,
        channels: int | None = None,
        alpha_p: float = 0.8,
        alpha_n: float = 0.8,
        beta: float = 0.5,
        *,
        axis: int = 1,
    ) -> None:
        if alpha_p <= 0 or alpha_n <= beta:
            raise ArgumentError("XIELU: `alpha_p` must be above 0, and `alpha_n` above `beta`.")
        raw_p, raw_n = map(_inverse_softplus, (alpha_p, alpha_n - beta))
        super().__init__(_raw_xielu, channels, axis, alpha_p=raw_p, alpha_n=raw_n)
        self.settings["beta"] = beta


def _inverse_softplus(y: float) -> float:
    return y + math.log(-math.expm1(-y))


@fuse
def _prelu(x: Any, weight: Any) -> Any:
    return leaky_relu(x, weight)


@fuse
def _raw_xielu(x: Any, alpha_p: Any, alpha_n: Any, beta: Any) -> Any:
    return xielu(x, softplus(alpha_p), beta + softplus(alpha_n), beta)

"""PyTorch's tensors on a CUDA device."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from eltwise.arrays.gpu import GpuPlace
from eltwise.arrays.library import Block, Place
from eltwise.arrays.tensor import TORCH, TorchRules, geometry, has_kernels
from eltwise.backends.gpu import cuda
from eltwise.plan.layout import Layout


class CudaTensors(TorchRules, GpuPlace):
    def __init__(self, index: int) -> None:
        super().__init__(cuda.device(index))
        self._index = index

    def stream(self, operands: Sequence[Any]) -> int:
        # What Triton and Inductor call: `torch.cuda.current_stream` costs more than a launch.
        return torch._C._cuda_getCurrentRawStream(self._index)

    def maker(self, layout: Layout) -> Callable[[Sequence[Any]], torch.Tensor]:
        (shape, strides, dtype), device = geometry(layout), torch.device(self.device)
        return lambda _: torch.empty_strided(shape, strides, dtype=dtype, device=device)

    def block(self, nbytes: int) -> Block:
        """A captured graph gets memory of its own, which it writes whenever it is replayed."""
        reserved = super().block(nbytes)
        return lambda layout: (
            self.maker(layout)(()) if torch.cuda.is_current_stream_capturing() else reserved(layout)
        )

    def synchronize(self) -> None:
        torch.cuda.synchronize(self._index)


@cache
def cuda_tensors(index: int) -> Place:
    return CudaTensors(index)


def common_place(tensors: Sequence[torch.Tensor]) -> Place | None:
    """None unless they are all on one device, which has kernels."""
    device, *others = {tensor.device for tensor in tensors} or [torch.device("cpu")]
    if others or not has_kernels(device):
        return None
    return cuda_tensors(device.index) if device.type == "cuda" else TORCH

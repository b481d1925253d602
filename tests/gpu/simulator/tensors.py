"""Sends tensors on the CPU down the path of CUDA's, to the simulator."""

import torch

from eltwise.arrays import cuda_tensor
from tests.gpu.simulator import cupy, driver


class _Tensors(cuda_tensor.CudaTensors):
    def address(self, array):
        storage = array.untyped_storage()
        driver.regions[storage.data_ptr()] = storage.data_ptr() + storage.nbytes()
        return super().address(array)

    def synchronize(self):
        """Launches run at once."""


def install():
    place = _Tensors(0)
    place.device = "cpu"
    torch._C._cuda_getCurrentRawStream = lambda index: cupy.Stream.current().ptr
    torch.cuda.is_current_stream_capturing = lambda: driver.captured is not None
    cuda_tensor.TORCH = place
    return place

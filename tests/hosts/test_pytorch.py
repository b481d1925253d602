"""PyTorch's composed calls, which share their views and sums with Dask's and JAX's."""

import pytest
import torch
from torch.autograd import forward_ad

from tests.hosts.cases import CASES, check


# PyTorch takes no NumPy array of bfloat16.
@pytest.mark.parametrize("name", [name for name in CASES if name != "bfloat16"])
def test_every_kind_of_call(name):
    with forward_ad.dual_level():  # in which no call goes straight to kernels
        check(CASES[name], torch.tensor, torch.Tensor.numpy, ulps=4)

"""Finds the place of an array, and the place that a device's name stands for."""

import sys

import numpy as np

from eltwise.arrays.library import Place
from eltwise.arrays.ndarray import NUMPY
from eltwise.errors import ArgumentTypeError, DeviceError

__all__ = ["Place", "place_named", "place_of"]


def place_of(array: object) -> Place:
    if isinstance(array, np.ndarray):
        return NUMPY
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor) and array.is_cpu:
        from eltwise.arrays.tensor import TORCH

        return TORCH
    raise ArgumentTypeError(f"a {type(array).__name__} is not an array that kernels can run on.")


def place_named(device: str) -> Place:
    if device == "cpu":
        return NUMPY
    raise DeviceError(f"there is no device {device!r}.")

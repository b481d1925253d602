"""Arrays that lie in a file's own bytes."""

import math
import mmap
import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from eltwise.arrays.ndarray import Array
from eltwise.cli.pieces import Order
from eltwise.errors import FormatError
from eltwise.plan.layout import Shape

Contents = Mapping[str, Callable[[], Array]]


def open_regular(path: Path) -> IO[bytes]:
    if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe could wait for ever
        raise FormatError("it is not a regular file, and only those can be mapped.")
    return path.open("rb")


def mapped(file: IO[bytes]) -> memoryview:
    if not os.fstat(file.fileno()).st_size:
        raise FormatError("it is empty.")
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def array_in(data: memoryview, shape: Shape, dtype: np.dtype[Any], order: Order = "C") -> Array:
    if (needed := math.prod(shape) * dtype.itemsize) > len(data):
        raise FormatError(
            f"it is cut short: {dtype} {shape} takes {needed:,} bytes, and there are {len(data):,}."
        )
    try:
        if min(shape, default=0) >= 0:  # to NumPy, -1 would mean all that there is
            return np.ndarray(shape, dtype, data, order=order)
    except (TypeError, ValueError):
        pass
    raise FormatError(f"no array can have the shape {shape}.")


def bytes_of(piece: Array) -> memoryview:
    """Of a contiguous array, in the order in which they lie."""
    return piece.ravel("K").view(np.uint8).data

"""NumPy's file of one array."""

import io
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from eltwise.arrays.ndarray import Array
from eltwise.cli.files.mapping import Contents, array_in, bytes_of, mapped, open_regular
from eltwise.cli.pieces import Result
from eltwise.cli.text import listed
from eltwise.errors import ArgumentError, FormatError
from eltwise.graph.dtypes import BFLOAT16, STORED

_LONGEST_HEADER = 1 << 16


def read(path: Path) -> Contents:
    with open_regular(path) as file:
        return {path.stem: partial(parse, mapped(file))}


def parse(data: memoryview) -> Array:
    start = io.BytesIO(data[:_LONGEST_HEADER])
    try:
        is_first_version = np.lib.format.read_magic(start) == (1, 0)
        if is_first_version:
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(start)
        else:
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(start)
    except Exception as error:  # NumPy lets through whatever Python's parser raises
        raise FormatError("it is not a .npy array, or its header is damaged.") from error
    if dtype == np.dtype("V2"):
        raise FormatError("its type is unnamed, as bfloat16 is in .npy. Save it as .safetensors.")
    if dtype.name not in STORED:
        raise FormatError(f"it holds {dtype}. Save floats of up to 64 bits, integers or booleans.")
    return array_in(data[start.tell() :], shape, dtype, "F" if is_fortran else "C")


def write(stream: IO[bytes], results: Mapping[str, Result], kept: Path | None) -> None:
    if len(results) > 1:
        raise ArgumentError(
            f"A .npy file holds one array, and there are {len(results)}: {listed(list(results))}. "
            "Write a .npz or a .safetensors file."
        )
    check_types(results)
    write_array(stream, *results.values())


def check_types(results: Mapping[str, Result]) -> None:
    for name, result in results.items():
        if result.dtype.name == BFLOAT16.name:
            raise ArgumentError(
                f"{name} is bfloat16, which NumPy's files have no name for. Write a .safetensors "
                "file, or add --dtype float32."
            )


def write_array(stream: IO[bytes], result: Result) -> None:
    order = result.best_order
    header = {"descr": result.dtype.str, "fortran_order": order == "F", "shape": result.shape}
    np.lib.format.write_array_header_1_0(stream, header)
    for piece in result.pieces(order):
        stream.write(bytes_of(piece))

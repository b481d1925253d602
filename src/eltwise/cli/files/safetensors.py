"""The safetensors format: a header's length, the header as JSON, and the arrays' bytes.

Its library reads and checks the header. The arrays may not fit in memory, which leaves two jobs to
us: the library gives NumPy only copies, so we map, and it writes only whole arrays, so we stream.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from eltwise.arrays.ndarray import Array, numpy_type
from eltwise.cli.files.mapping import Contents, array_in, bytes_of, mapped, open_regular
from eltwise.cli.pieces import Result
from eltwise.errors import FormatError
from eltwise.formats.reading import optional
from eltwise.graph.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT, UINT
from eltwise.plan.layout import Shape

METADATA = "__metadata__"
_WORD = 8  # the length's size, and the data's alignment
_TYPES = {
    "F64": FLOAT64,
    "F32": FLOAT32,
    "F16": FLOAT16,
    "BF16": BFLOAT16,
    "BOOL": BOOL,
    **{f"I{bits}": dtype for bits, dtype in INT.items()},
    **{f"U{bits}": dtype for bits, dtype in UINT.items()},
}
_CODES = {dtype.name: code for code, dtype in _TYPES.items()}


class _Stored(NamedTuple):
    code: str
    shape: Shape
    data: memoryview


class _Written(NamedTuple):
    code: str
    shape: Shape
    nbytes: int
    pieces: Iterable[memoryview]


def read(path: Path) -> Contents:
    return {name: partial(_load, entry) for name, entry in _parse(path)[0].items()}


def _parse(path: Path) -> tuple[dict[str, _Stored], Any]:
    """The arrays, and the metadata."""
    library = optional("safetensors", "safetensors")
    with open_regular(path) as file:
        whole = mapped(file)
    try:
        with library.safe_open(path, "numpy") as header:
            slices = {name: header.get_slice(name) for name in header.offset_keys()}
            metadata = header.metadata()
    except library.SafetensorError as error:
        raise FormatError(f"it is not a safetensors file, or it is damaged ({error}).") from None
    # The library keeps the offsets to itself, but has checked that the arrays leave no gaps.
    stored, rest = {}, whole[_WORD + int.from_bytes(whole[:_WORD], "little") :]
    for name, item in slices.items():
        code, shape = item.get_dtype(), tuple(item.get_shape())
        size = math.prod(shape) * _bits(code) // 8
        stored[name], rest = _Stored(code, shape, rest[:size]), rest[size:]
    return stored, metadata


def _bits(code: str) -> int:
    """Also of the types that we only carry over, such as F8_E4M3 and C64."""
    return 8 if code == "BOOL" else int(re.findall(r"\d+", code)[0])


def _load(entry: _Stored) -> Array:
    if entry.code not in _TYPES:
        raise FormatError(f"it holds {entry.code}. Save one of {', '.join(_TYPES)}.")
    return array_in(entry.data, entry.shape, numpy_type(_TYPES[entry.code]))


def write(stream: IO[bytes], results: Mapping[str, Result], kept: Path | None) -> None:
    old, metadata = _parse(kept) if kept else ({}, None)
    entries = {
        name: _Written(code, shape, len(data), [data]) for name, (code, shape, data) in old.items()
    }
    for name, result in results.items():
        pieces = map(bytes_of, result.pieces("C"))
        entries[name] = _Written(_CODES[result.dtype.name], result.shape, result.nbytes, pieces)
    # There may be no gaps, so sizes that would misalign the next array go last.
    ordered = sorted(entries.items(), key=lambda item: [item[1].nbytes % n for n in (2, 4, _WORD)])

    header: dict[str, Any] = {} if metadata is None else {METADATA: metadata}
    end = 0
    for name, (code, shape, nbytes, _) in ordered:
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [end, end := end + nbytes]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _WORD)
    stream.write(len(text).to_bytes(_WORD, "little") + text)
    for _, entry in ordered:
        stream.writelines(entry.pieces)

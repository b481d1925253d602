"""The safetensors format: a header's length, the header as JSON, and the arrays' bytes.

Its own library copies every array that it reads or writes, and ours may not fit in memory.
"""

import json
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from eltwise.arrays.ndarray import Array, numpy_type
from eltwise.cli.files.mapping import Contents, array_in, bytes_of, mapped, open_regular
from eltwise.cli.pieces import Result
from eltwise.errors import FormatError
from eltwise.graph.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT, UINT
from eltwise.plan.layout import Shape

METADATA = "__metadata__"
_WORD = 8  # the length's size, and the data's alignment
_LONGEST_HEADER = 100_000_000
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
    with open_regular(path) as file:
        whole = mapped(file)
    length = int.from_bytes(whole[:_WORD], "little")
    try:
        header = json.loads(bytes(whole[_WORD:][:length])) if length <= _LONGEST_HEADER else None
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise FormatError("it is not a safetensors file, or its header is damaged.")
    metadata, data = header.pop(METADATA, None), whole[_WORD + length :]
    return {name: _stored(name, entry, data) for name, entry in header.items()}, metadata


def _stored(name: str, entry: Any, data: memoryview) -> _Stored:
    match entry:
        case {"dtype": str(code), "shape": [*shape], "data_offsets": [int(start), int(end)]} if (
            0 <= start <= end and all(type(extent) is int for extent in shape)
        ):
            if end > len(data):
                raise FormatError(f"it is cut short: {name!r} lacks {end - len(data):,} bytes.")
            return _Stored(code, tuple(shape), data[start:end])
    raise FormatError(f"the header's entry for {name!r} is damaged.")


def _load(entry: _Stored) -> Array:
    if entry.code not in _TYPES:
        raise FormatError(f"it holds {entry.code}. Save one of {', '.join(_TYPES)}.")
    array = array_in(entry.data, entry.shape, numpy_type(_TYPES[entry.code]))
    if array.nbytes != len(entry.data):
        raise FormatError(f"its {len(entry.data):,} bytes do not fit the shape {entry.shape}.")
    return array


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

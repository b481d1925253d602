"""Files of arrays: mapped for reading, and streamed for writing. Nothing is ever unpickled.

The module of each format has `read(path)`, which gives a function to load each array, and
`write(stream, results, kept)`, where `kept` is a file whose other arrays are carried over.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from eltwise.arrays.ndarray import Array
from eltwise.cli.files import npy, npz, safetensors
from eltwise.cli.files.mapping import Contents
from eltwise.cli.pieces import Result
from eltwise.errors import ArgumentError
from eltwise.formats.atomic import replacing
from eltwise.formats.reading import within

__all__ = ["Contents"]

KINDS = "a .npy, .npz or .safetensors file"
RESERVED_NAMES = (safetensors.METADATA,)
_FORMATS = {".npy": npy, ".npz": npz, ".safetensors": safetensors}
_WITH_KEY = re.compile(r"(.+?\.(?:npz|safetensors)):(.*)", re.IGNORECASE | re.DOTALL)


def is_array_file(name: str) -> bool:
    return Path(name).suffix.lower() in _FORMATS


def path_and_key(text: str) -> tuple[str, str | None]:
    match = _WITH_KEY.fullmatch(text)
    return (match[1], match[2]) if match else (text, None)


def read(path: Path) -> Contents:
    def load(name: str, loader: Callable[[], Array]) -> Array:
        with within(path if module is npy else f"{path}:{name}"):
            return loader()

    module = _FORMATS[path.suffix.lower()]
    with within(path):
        return {name: partial(load, name, loader) for name, loader in module.read(path).items()}


def write(path: Path, results: Mapping[str, Result], *, keep_others: bool) -> None:
    """A mapping outlives its file's name, so `path` may be where the inputs are read from."""
    if not is_array_file(str(path)):
        raise ArgumentError(f"The output must be {KINDS}, and {path} is not.")
    try:
        with replacing(path) as stream:
            _FORMATS[path.suffix.lower()].write(stream, results, path if keep_others else None)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise

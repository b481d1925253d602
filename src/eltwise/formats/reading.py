"""What every reader starts with: bytes and text within the limits, and errors that say where."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from eltwise.errors import DeviceError, EltwiseError, FormatError
from eltwise.formats import limits


def read_bytes(path: Path, limit: limits.Limit = limits.FILE_BYTES) -> bytes:
    limit.check(path.stat().st_size)
    with path.open("rb") as file:
        # A pipe has no size, and read(n) would reserve all of n at once.
        pieces, size = [], 0
        while piece := file.read(2**26):
            limit.check(size := size + len(piece))
            pieces.append(piece)
    return b"".join(pieces)


def read_text(path: Path) -> str:
    return decoded(read_bytes(path, limits.TEXT_BYTES))


def decoded(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError(f"it is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


@contextmanager
def within(place: object) -> Iterator[None]:
    """Make our errors `FormatError`s that start with `place`, a file or a part of one."""
    try:
        yield
    except DeviceError:
        raise  # no fault of the file's
    except EltwiseError as error:
        cause = error.__cause__ if isinstance(error, FormatError) else error
        raise FormatError(f"{place}: {error}") from cause


def optional(module: str, packages: str) -> ModuleType:
    """Import a module that needs these packages, which are named as pip knows them."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("eltwise"):
            raise
        raise ModuleNotFoundError(
            f"This needs a package that is missing: pip install {packages}", name=error.name
        ) from None

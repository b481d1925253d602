"""Writing a file so that it is either whole or as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose contents become the file at `path` if the block ends without an error.

    A file that is replaced keeps its permissions, and a symbolic link keeps pointing at it.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():  # a rename would destroy a pipe or a device
        with open(path, "wb") as stream:
            yield stream
        return
    temporary = target.with_name(f".eltwise-{secrets.token_hex(8)}.tmp")
    try:
        if target.exists():
            open(target, "ab").close()  # a rename would also get past a read-only file
        with open(temporary, "x+b") as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.filename in (str(temporary), str(target)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()

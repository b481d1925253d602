"""Compiled code on disk. Any entry may be missing, damaged or unwritable; it is then rebuilt."""

import contextlib
import hashlib
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

MAX_BYTES = 256 << 20
_SUFFIX = ".kernel"
# An entry, or one that is being written. The folder may hold other things, which are not ours.
_OWN_NAME = re.compile(r"[0-9a-f]{40}(-\w+)?" + re.escape(_SUFFIX))
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_IMPORTED_AT = time.time()


class Usage(NamedTuple):
    kernels: int
    size: int  # in bytes


def directory() -> Path:
    try:
        name = os.environ.get("ELTWISE_CACHE_DIR") or platformdirs.user_cache_dir("eltwise")
        return Path(name).expanduser()
    except RuntimeError:  # the user has no home, so nothing is kept
        return Path(os.devnull)


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The code for a key, from disk or else from `build`."""
    digest = hashlib.sha256(_generator_digest() + key.encode()).digest()
    path = directory() / (digest.hex()[:40] + _SUFFIX)
    with contextlib.suppress(OSError), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno())):
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == hashlib.sha256(digest + code).digest():
                return code
    code = build()
    with contextlib.suppress(OSError):
        _write(path, hashlib.sha256(digest + code).digest() + code)
        if digest[0] < 4:  # about one write in 64, whichever process makes it
            _trim(path.parent)
    return code


def usage() -> Usage:
    return _total(_entries(directory()))


def clear() -> Usage:
    """Delete every entry, and tell how much that was. Running programs keep their kernels."""
    entries = _entries(directory())
    for path in entries:
        path.unlink(missing_ok=True)
    return _total(entries)


def _total(entries: dict[Path, os.stat_result]) -> Usage:
    return Usage(len(entries), sum(status.st_size for status in entries.values()))


def _entries(folder: Path) -> dict[Path, os.stat_result]:
    entries = {}
    for path in folder.glob("*" + _SUFFIX):
        with contextlib.suppress(FileNotFoundError):  # another process may be trimming
            if _OWN_NAME.fullmatch(path.name) and path.is_file():
                entries[path] = path.stat()
    return entries


@cache
def _generator_digest() -> bytes:
    """The version, and the sources, which tell an edited checkout from its earlier self."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(sys.modules["eltwise"].__version__.encode())
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
        if _IMPORTED_AT < path.stat().st_ctime <= time.time():
            return os.urandom(_CHECKSUM_BYTES)  # these are no longer the sources that are running
    return digest.digest()


def _is_private(status: os.stat_result) -> bool:
    """Entries are executed, so one that another user could have written is not trusted."""
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(_SUFFIX, f"{path.stem}-", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def _trim(folder: Path) -> None:
    """Delete the oldest entries beyond the size limit."""
    total = 0
    for path, status in sorted(_entries(folder).items(), key=lambda entry: -entry[1].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)

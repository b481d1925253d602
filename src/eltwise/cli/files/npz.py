"""NumPy's ZIP archive of .npy files."""

import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from eltwise.arrays.ndarray import Array
from eltwise.cli.files import npy
from eltwise.cli.files.mapping import Contents, mapped, open_regular
from eltwise.cli.pieces import Result
from eltwise.errors import FormatError
from eltwise.formats.reading import within

_SUFFIX = ".npy"
_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the two fields that follow
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_BLOCK = 8 << 20


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], zipfile.ZipFile]]:
    with open_regular(path) as file:
        try:
            archive, size = zipfile.ZipFile(file), path.stat().st_size
            for info in archive.infolist():
                if info.compress_type not in _METHODS or not 0 <= info.header_offset < size:
                    raise zipfile.BadZipFile(f"NumPy has not written {info.filename!r}")
            yield file, archive
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            raise FormatError(f"it is not a .npz archive, or it is damaged ({error}).") from None


def read(path: Path) -> Contents:
    with _opened(path) as (_, archive):
        members = archive.namelist()
    return {name.removesuffix(_SUFFIX): partial(_load, path, name) for name in members}


def _load(path: Path, name: str) -> Array:
    with _opened(path) as (file, archive):
        info = archive.getinfo(name)
        with archive.open(info) as member:  # which checks the local header
            is_plain = info.compress_type == zipfile.ZIP_STORED
            return npy.parse(_in_place(mapped(file), info) if is_plain else _unpacked(member, info))


def _in_place(whole: memoryview, info: zipfile.ZipInfo) -> memoryview:
    lengths = _LOCAL_HEADER.unpack_from(whole, info.header_offset)
    data = whole[info.header_offset + _LOCAL_HEADER.size + sum(lengths) :][: info.file_size]
    checksum = 0
    for start in range(0, len(data), _BLOCK):  # in blocks, so that Ctrl-C works
        checksum = zlib.crc32(data[start : start + _BLOCK], checksum)
    if checksum != info.CRC:
        raise zipfile.BadZipFile("its checksum is wrong")
    return data


def _unpacked(member: IO[bytes], info: zipfile.ZipInfo) -> memoryview:
    if info.file_size > shutil.disk_usage(folder := tempfile.gettempdir()).free:
        raise FormatError(
            f"unpacking it takes {info.file_size:,} bytes, more than {folder} has free. Set TMPDIR "
            "to a folder with more room."
        )
    with tempfile.TemporaryFile() as file:
        shutil.copyfileobj(member, file, _BLOCK)
        file.flush()
        return mapped(file)


def write(stream: IO[bytes], results: Mapping[str, Result], kept: Path | None) -> None:
    npy.check_types(results)
    members = {name + _SUFFIX: result for name, result in results.items()}
    with zipfile.ZipFile(stream, "w") as archive:
        if kept:
            _carry_over(kept, archive, members)
        for name, result in members.items():
            with archive.open(name, "w", force_zip64=True) as member:
                npy.write_array(member, result)


def _carry_over(path: Path, archive: zipfile.ZipFile, replaced: Container[str]) -> None:
    with within(path), _opened(path) as (_, old):
        for info in (info for info in old.infolist() if info.filename not in replaced):
            entry = zipfile.ZipInfo(info.filename, info.date_time)
            entry.compress_type = info.compress_type
            with old.open(info) as source, archive.open(entry, "w", force_zip64=True) as copy:
                shutil.copyfileobj(source, copy, _BLOCK)

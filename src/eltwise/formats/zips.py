"""ZIP files, read within the limits. An entry's name is only ever a key, never a path."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from eltwise.errors import FormatError
from eltwise.formats import limits
from eltwise.formats.reading import decoded, within

# What zipfile raises for one kind of damage or another. RuntimeError is for encryption.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    ValueError,
    OverflowError,
    RuntimeError,
)


class _File(io.BufferedReader):
    """zipfile takes the list of entries in one read, which is the only chance to refuse it."""

    is_listing = True

    def read(self, size: int | None = -1, /) -> bytes:
        if self.is_listing and size:
            limits.DIRECTORY_BYTES.check(size)
        return super().read(size)


class Entries:
    def __init__(self, archive: zipfile.ZipFile, file_size: int) -> None:
        self._archive = archive
        self._file_size = file_size
        self._text_bytes = 0
        self.names: dict[str, zipfile.ZipInfo] = {}
        for info in archive.infolist():
            if self.names.setdefault(info.filename, info) is not info:
                raise FormatError(f"it has two entries called {info.filename!r}.")

    def text(self, name: str) -> str:
        self._text_bytes += self._info(name).file_size
        limits.TEXT_BYTES.check(self._text_bytes)
        data = self.data(name)
        with within(name):
            return decoded(data)

    def data(self, name: str) -> bytes:
        info = self._info(name)
        with within(name):
            limits.FILE_BYTES.check(info.file_size)
            if info.file_size > limits.TEXT_BYTES.most:
                limits.EXPANSION.check(info.file_size // self._file_size)
            # zipfile unpacks the other methods without a bound.
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise FormatError("it is packed by another method than deflate.")
            with _damage_reported():
                if info.compress_size > self._file_size:
                    raise EOFError("an entry is longer than the file")
                with self._archive.open(info) as entry:
                    return entry.read(info.file_size + 1)  # read() would trust the stream's length

    def _info(self, name: str) -> zipfile.ZipInfo:
        if name not in self.names:
            raise FormatError(f"it has no entry {name!r}. Is it in another format?")
        return self.names[name]


@contextmanager
def opened(path: Path) -> Iterator[Entries]:
    with _File(io.FileIO(str(path))) as file:
        with _damage_reported():
            archive = zipfile.ZipFile(file)
        file.is_listing = False
        with archive:
            yield Entries(archive, path.stat().st_size)


def packed(entries: Mapping[str, bytes]) -> bytes:
    """The same entries give the same bytes. Only JSON is compressed: floats gain too little."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in entries.items():
            info = zipfile.ZipInfo(name)  # dated 1980
            info.external_attr = 0o644 << 16
            method = zipfile.ZIP_DEFLATED if name.endswith(".json") else zipfile.ZIP_STORED
            archive.writestr(info, data, method)
    return stream.getvalue()


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except _DAMAGE as error:
        raise FormatError(f"it is cut short, damaged, or not a ZIP archive ({error}).") from None

"""How much a file may ask of a reader. Each limit is far above real use."""

from typing import NamedTuple

from eltwise.errors import FormatError


class Limit(NamedTuple):
    most: int
    of: str

    def check(self, count: int) -> None:
        if count > self.most:
            raise FormatError(f"it has more than {self.most:,} {self.of}, which is the limit.")


FILE_BYTES = Limit(2**31, "bytes")  # also protobuf's own limit
TEXT_BYTES = Limit(2**25, "bytes of text")
ENTRIES = Limit(50_000, "entries")  # of a ZIP archive
STEPS = Limit(100_000, "layers")  # foreign ones included
NODES = Limit(100_000, "operations in formulas")
NESTING = Limit(32, "levels of nesting")

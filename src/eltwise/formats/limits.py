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
JSON_ITEMS = Limit(2**22, "commas and brackets in its JSON")  # each costs memory when parsed
DIRECTORY_BYTES = Limit(2**23, "bytes in its list of ZIP entries")
EXPANSION = Limit(100, "times its packed size")  # for ZIP entries of over TEXT_BYTES
STEPS = Limit(100_000, "layers")  # foreign ones included
NODES = Limit(200_000, "operations in the formulas of its layers")
STORED_NODES = Limit(500_000, "operations in its graphs")  # a formula has a graph for some types
ARGUMENTS = Limit(256, "inputs and parameters in one layer")
SETTINGS = Limit(256, "settings in one layer")
NAMES = Limit(2**27, "characters in the dotted names of its layers and parameters")
NESTING = Limit(32, "levels of nesting")

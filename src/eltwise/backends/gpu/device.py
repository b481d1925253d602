"""What the generator needs to know of a device, and what it asks of one."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

ALIGNMENT = 16  # of the widest access, in bytes


class Target(NamedTuple):
    """What a kernel's source depends on."""

    dialect: Literal["cuda", "opencl"]
    threads: int = 256  # in a group; a power of two
    capability: int = 0  # CUDA's, as in sm_90
    has_float64: bool = True
    # A processor gets few threads with long vectors, which need no alignment.
    is_cpu: bool = False

    @property
    def vector_bytes(self) -> int:
        return 64 if self.is_cpu else ALIGNMENT

    @property
    def native(self) -> frozenset[str]:
        """The operations that are not expanded."""
        names = {"fma", "float16", "floor", "ceil", "trunc", "rint"}
        if self.capability >= 80:
            names |= {"maximum", "minimum", "to_bfloat16"}
        if not self.has_float64:  # in which ours reduce a huge argument
            names |= {"sin", "cos", "tan"}
        return frozenset(names)


class Work(NamedTuple):
    """A kernel for one set of layouts. Its arguments are a buffer for each operand, and a struct
    of `origins` (where each operand starts in its buffer), then the numbers, then `geometry`."""

    source: str
    groups: int
    origins: Sequence[int]
    number_bytes: int
    geometry: bytes


# Queues the work: (stream, an array for each operand, their addresses, the packed numbers).
Launcher = Callable[[Any, Sequence[Any], Sequence[int], bytes], None]


class Device(Protocol):
    name: str
    target: Target
    units: int  # multiprocessors, or compute units
    parameter_bytes: int  # the most that a kernel's arguments may take

    def launcher(self, work: Work) -> Launcher:
        """Compiles the source, if it is new. Call this under the compile lock."""

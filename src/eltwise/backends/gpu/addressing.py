"""C for where an operand's elements lie, and for loading and storing a vector of them.

Offsets count elements. They are computed in unsigned arithmetic, which may wrap on the way.
"""

from typing import NamedTuple

from eltwise.backends.gpu.device import ALIGNMENT
from eltwise.backends.gpu.expressions import memory_type
from eltwise.backends.gpu.spec import KernelSpec, Pattern


class Spot(NamedTuple):
    """The variables that say where a thread is: its positions, and how many lanes are inside."""

    across: str
    down: str
    valid: str


def helpers(spec: KernelSpec) -> str:
    bits = spec.index_bits
    # A GPU needs constant indices to keep lanes in registers, and a CPU a loop to vectorise.
    hint = f"clang loop vectorize_width({spec.lanes})" if spec.target.is_cpu else "unroll"
    return f"""\
typedef u{bits} Index; typedef i{bits} Offset;
#define LANES {spec.lanes}
#define EACH_LANE _Pragma("{hint}") for (Index l = 0; l < LANES; l++)
INLINE Index quotient(Index n, Index magic, Index shift) {{
  return (high_product{bits}(n, magic) + n) >> shift;
}}"""


def divider(name: str, divisor: int, bits: int) -> dict[str, int]:
    """The parameters with which `quotient` divides any number below 2**(bits - 1)."""
    shift = (divisor - 1).bit_length()
    return {
        f"{name}_magic": (((1 << shift) - divisor) << bits) // divisor + 1,
        f"{name}_shift": shift,
    }


def quotient(position: str, name: str) -> str:
    return f"quotient({position}, p.{name}_magic, p.{name}_shift)"


class Operand:
    def __init__(self, number: int, pattern: Pattern, spec: KernelSpec) -> None:
        self.number = number
        self.pattern = pattern
        self.element = memory_type(pattern.dtype)
        self.vector = f"Vector{number}"
        self._spec = spec

    @property
    def is_walked(self) -> bool:
        return any(self.pattern.down if self._spec.walks_down else self.pattern.across)

    def typedef(self) -> str:
        size = self.pattern.dtype.size
        is_aligned = self.pattern.is_vector and not self._spec.target.is_cpu
        alignment = min(size * self._spec.lanes, ALIGNMENT) if is_aligned else size
        return f"typedef struct ALIGNED({alignment}) {{ {self.element} v[LANES]; }} {self.vector};"

    def pointer(self) -> str:
        n, kind = self.number, f"GLOBAL {self.element} *"
        return f"{kind}const a{n} = ({kind})(buffer{n} + p.origin{n});"

    def lane(self, spot: Spot, further: str = "") -> str:
        """The element of lane `l`."""
        if self._spec.crosses_rows and any(self.pattern.across[:-1]):
            return self._at(spot._replace(across=f"({spot.across} + l)"), further)
        last = len(self.pattern.across) - 1
        step = "l" if self.pattern.is_unit else f"l * p.across{last}_jump{self.number}"
        return self._at(spot, further, step if self.pattern.across[-1] else "")

    def _at(self, spot: Spot, further: str = "", step: str = "") -> str:
        terms = [further] if further else []
        for space, position in (("across", spot.across), ("down", spot.down)):
            jumps: tuple[bool, ...] = getattr(self.pattern, space)
            for axis in (axis for axis, moves in enumerate(jumps) if moves):
                is_last = axis == len(jumps) - 1
                count = position if is_last else quotient(position, f"{space}{axis}")
                is_unit = is_last and space == "across" and self.pattern.is_unit
                terms.append(count if is_unit else f"{count} * p.{space}{axis}_jump{self.number}")
        start = f"a{self.number} + (Offset)({' + '.join(terms) or 0})"
        return f"({start})[(Offset)({step or 0})]"

    def _whole(self, spot: Spot) -> str:
        return f"*(GLOBAL {self.vector} *)&{self._at(spot)}"

    def load(self, into: str, spot: Spot, *, is_whole: bool) -> str:
        if is_whole and self.pattern.is_vector:
            return f"{into} = {self._whole(spot)};"
        value = self.lane(spot) if is_whole else f"l < {spot.valid} ? {self.lane(spot)} : 0"
        return f"EACH_LANE {into}.v[l] = {value};"

    def store(self, source: str, spot: Spot, *, is_whole: bool) -> str:
        if is_whole and self.pattern.is_vector:
            return f"{self._whole(spot)} = {source};"
        guard = "" if is_whole else f"if (l < {spot.valid}) "
        return f"EACH_LANE {guard}{self.lane(spot)} = {source}.v[l];"

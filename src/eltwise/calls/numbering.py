"""Numbers a planned call's operands as `arrays/program.py` does, and lists what to check on each
call before anything is written: the order of its limits, and which arrays must not overlap."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import NoReturn

from eltwise.arrays.overlap import overlap
from eltwise.arrays.program import MAX_OPERANDS, Overlap, Template
from eltwise.calls.call import Call, Operand
from eltwise.calls.formula import map_leaves
from eltwise.errors import ArgumentError
from eltwise.graph.node import Node
from eltwise.plan.nest import Nest


def refuse(complaint: str) -> NoReturn:
    raise ArgumentError(complaint)


class Numbering:
    """`given` is the number of operands that the caller passes."""

    def __init__(self, call: Call, nests: Sequence[Nest], given: int) -> None:
        def slot_of(number: Node) -> int:
            is_given = number.op == "number"
            return int(number.attr) if is_given else call.add(Operand(value=number.attr), "limit")

        orders = [(slot_of(lower), slot_of(upper), text) for lower, upper, text in call.orders]
        constants = [item for item in call.operands if item.position is None and not item.layout]
        own = [*(item.slot for item in constants), *call.allocated]
        if given + len(own) > MAX_OPERANDS:
            raise ArgumentError(
                f"the call has {given + len(own)} arrays and numbers, results included, and the "
                f"limit is {MAX_OPERANDS}. Divide the formula."
            )
        places = {item.slot: item.position for item in call.operands if item.position is not None}
        self.numbers = [n for slot, n in places.items() if slot not in call.layouts]  # the caller's
        self.positions = places = places | {slot: n for n, slot in enumerate(own, given)}
        self.constants = [item.value for item in constants]
        self.orders = [(places[a], places[b], f"{call.name}: {text}") for a, b, text in orders]
        self.layouts = {places[slot]: item for slot, item in call.layouts.items() if slot in places}
        self.result: Template = map_leaves(places.get, call.result)
        self.written, self.overlaps = _overlap_checks(call, nests, places)

    def spoilt(self, memory: Callable[[int], tuple[Hashable, int]]) -> set[int]:
        """The inputs that writing an output would spoil, and that must be read from copies.

        `memory` gives an operand's address space, and where it starts in that.
        """
        found = set()
        for written, low, high, other, other_low, other_high, may_coincide in self.overlaps:
            (space, start), (other_space, other_start) = memory(written), memory(other)
            apart = other_start - start
            if space != other_space or low >= apart + other_high or high <= apart + other_low:
                continue
            if (may_coincide and not apart) or not overlap(
                self.layouts[written], self.layouts[other], apart
            ):
                continue
            if other in self.written:
                raise ArgumentError("two arrays in `out` share memory. Give each result its own.")
            found.add(other)
        return found


def _overlap_checks(
    call: Call, nests: Sequence[Nest], positions: dict[int, int]
) -> tuple[list[int], list[Overlap]]:
    written = sorted(
        {write.access.slot for nest in nests for write in nest.writes} - set(call.allocated)
    )
    read = sorted(
        {access.slot for nest in nests for access in nest.reads.values()} - set(call.allocated)
    )

    def may_coincide(target: int, source: int) -> bool:
        """Whether one loop reads each element of the source just before it writes that element."""
        users = [nest for nest in nests if any(a.slot in (target, source) for a in nest.accesses)]
        walks = {
            (access.offset, access.strides, access.dtype.size)
            for access in users[0].accesses
            if access.slot in (target, source)
        }
        is_whole = all(users[0].size == call.layouts[slot].size for slot in (target, source))
        return source in read and len(users) == 1 and len(walks) == 1 and is_whole

    checks = [
        Overlap(
            positions[target],
            *call.layouts[target].span(),
            positions[other],
            *call.layouts[other].span(),
            may_coincide(target, other),
        )
        for target, other in (
            *itertools.combinations(written, 2),
            *itertools.product(written, read),
        )
    ]
    return [positions[slot] for slot in written], checks

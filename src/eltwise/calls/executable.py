"""A planned call, compiled: the program that the native entry runs, and what keeps it safe."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from eltwise.arrays.library import ArrayLibrary
from eltwise.arrays.overlap import alias, copy_with_strides, overlap
from eltwise.arrays.program import MAX_OPERANDS, Overlap, Program, Template
from eltwise.backends.cpu.launch import Launch, plan_launches
from eltwise.calls.call import Call, Operand
from eltwise.errors import ArgumentError
from eltwise.graph.node import Node
from eltwise.plan.layout import Layout
from eltwise.plan.nest import Loop, make_nest


class Executable(NamedTuple):
    words: bytes  # first, where the native entry looks for it
    program: Program
    library: ArrayLibrary
    layouts: Mapping[int, Layout]  # by position
    referenced: object  # whatever the words hold the address of

    def separated(self, operands: Sequence[Any]) -> list[Any]:
        """The operands, with a copy of any input that writing an output would spoil."""
        safe = list(operands)
        for check in self.program.overlaps:
            positions = check.written, check.other
            addresses = [self.library.address(operands[position]) for position in positions]
            written, other = map(alias, addresses, (self.layouts[n] for n in positions))
            if not overlap(written, other):
                continue
            if check.other in self.program.written:
                raise ArgumentError("two arrays in `out` share memory. Give each result its own.")
            if not (check.may_coincide and addresses[0] == addresses[1]):
                safe[check.other] = copy_with_strides(other, self.layouts[check.other])
        return safe


def refuse(complaint: str) -> NoReturn:
    raise ArgumentError(complaint)


def launches_of(call: Call, loops: Sequence[Loop]) -> list[Launch]:
    return [
        item
        for loop in loops
        for item in plan_launches(make_nest(loop, call.layouts), call.allocate)
    ]


def compile_call(call: Call, given: int) -> Executable:
    """`given` is the number of operands that the caller passes."""
    launches = launches_of(call, call.loops())

    def slot_of(number: Node) -> int:
        is_given = number.op == "number"
        return int(number.attr) if is_given else call.add(Operand(value=number.attr), "limit")

    orders = [
        (slot_of(lower), slot_of(upper), f"{call.name}: {complaint}")
        for lower, upper, complaint in call.orders
    ]
    constants = [item for item in call.operands if item.position is None and item.layout is None]
    own = [*(item.slot for item in constants), *call.allocated]
    if given + len(own) > MAX_OPERANDS:
        raise ArgumentError(
            f"the call has {given + len(own)} arrays and numbers, results included, and the limit "
            f"is {MAX_OPERANDS}. Divide the formula."
        )
    positions = {item.slot: item.position for item in call.operands if item.position is not None}
    positions |= {slot: position for position, slot in enumerate(own, given)}

    def in_positions(template: Template) -> Template:
        if isinstance(template, tuple):
            return tuple(map(in_positions, template))
        return None if template is None else positions[template]

    written, overlaps = _overlap_checks(call, launches, positions)
    libraries = [launch.load() for launch in launches]
    program = Program(
        in_positions(call.result),
        [item.value for item in constants],
        [(positions[a], positions[b], partial(refuse, complaint)) for a, b, complaint in orders],
        overlaps,
        [call.layouts[slot] for slot in call.allocated],
        written,
        list(map(Launch.words, launches, libraries, itertools.repeat(positions.__getitem__))),
    )
    words, referenced = program.assemble(call.library)
    layouts = {positions[slot]: item for slot, item in call.layouts.items() if slot in positions}
    return Executable(words, program, call.library, layouts, (referenced, libraries))


def _overlap_checks(
    call: Call, launches: Sequence[Launch], positions: dict[int, int]
) -> tuple[list[int], list[Overlap]]:
    written = sorted(
        {write.access.slot for launch in launches for write in launch.nest.writes}
        - set(call.allocated)
    )
    read = sorted(
        {access.slot for launch in launches for access in launch.nest.reads.values()}
        - set(call.allocated)
    )

    def may_coincide(target: int, source: int) -> bool:
        """Whether one loop reads each element of the source just before it writes that element."""
        users = [
            launch.nest
            for launch in launches
            if any(a.slot in (target, source) for a in launch.nest.accesses)
        ]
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

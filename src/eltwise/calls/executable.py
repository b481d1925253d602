"""A planned call, compiled: the program that the native entry runs, and what keeps it safe."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from eltwise.arrays import entry
from eltwise.arrays.ndarray import copy_with_strides, overlap
from eltwise.arrays.program import MAX_OPERANDS, Overlap, Template, assemble
from eltwise.backends.cpu.launch import Launch, plan_launches
from eltwise.calls.call import Call
from eltwise.errors import ArgumentError
from eltwise.plan.nest import Loop, make_nest


class Executable(NamedTuple):
    words: bytes  # first, where the native entry looks for it
    written: Sequence[int]  # the positions of the caller's arrays that are written
    overlaps: Sequence[Overlap]
    referenced: object  # whatever the words or the key hold the address of

    def run(self, operands: list[Any]) -> Any:
        """Run on operands that may overlap, copying any input that an output would spoil."""
        for check in self.overlaps:
            written, other = operands[check.written], operands[check.other]
            if not overlap(written, other):
                continue
            if check.other in self.written:
                raise ArgumentError("two arrays in `out` share memory. Give each result its own.")
            if not (check.may_coincide and written.ctypes.data == other.ctypes.data):
                operands[check.other] = copy_with_strides(other)
        return entry.load().execute.bind(self)(*operands)


def launches_of(call: Call, loops: Sequence[Loop]) -> list[Launch]:
    return [
        item
        for loop in loops
        for item in plan_launches(make_nest(loop, call.layouts), call.allocate)
    ]


def compile_call(call: Call, given: int, key_objects: object) -> Executable:
    """`given` is the number of operands that the caller passes."""
    loops = call.loops()
    launches = launches_of(call, loops)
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
    words, referenced = assemble(
        in_positions(call.result),
        [item.value for item in constants],
        overlaps,
        [call.layouts[slot] for slot in call.allocated],
        [
            launch.words(library, positions.__getitem__)
            for launch, library in zip(launches, libraries, strict=True)
        ],
    )
    return Executable(words, written, overlaps, (referenced, libraries, key_objects))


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

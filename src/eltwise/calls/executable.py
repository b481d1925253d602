"""A planned call, compiled for the CPU: the program that the native entry runs."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from eltwise.arrays.library import ArrayLibrary
from eltwise.arrays.overlap import copy_with_strides
from eltwise.arrays.program import Program
from eltwise.backends.cpu.launch import Launch, plan_launches
from eltwise.calls.call import Call
from eltwise.calls.numbering import Numbering, refuse
from eltwise.plan.nest import Loop, make_nest


class Executable(NamedTuple):
    words: bytes  # first, where the native entry looks for it
    numbering: Numbering
    library: ArrayLibrary
    referenced: object  # whatever the words hold the address of

    def separated(self, operands: Sequence[Any]) -> list[Any]:
        """The operands, with a copy of any input that writing an output would spoil."""
        safe, address = list(operands), self.library.address
        for n in self.numbering.spoilt(lambda position: (None, address(operands[position]))):
            safe[n] = copy_with_strides(address(operands[n]), self.numbering.layouts[n])
        return safe


def launches_of(call: Call, loops: Sequence[Loop]) -> list[Launch]:
    nests = (make_nest(loop, call.layouts) for loop in loops)
    return [item for nest in nests for item in plan_launches(nest, call.allocate)]


def compile_call(call: Call, given: int) -> Executable:
    """`given` is the number of operands that the caller passes."""
    for layout in (call.layouts[slot] for slot in call.allocated):
        if layout.nbytes > sys.maxsize // 2:  # which an allocator could not even be asked for
            raise MemoryError(f"No memory can hold a result of shape {layout.shape}.")
    launches = launches_of(call, call.loops())
    own = Numbering(call, [launch.nest for launch in launches], given)
    libraries = [launch.load() for launch in launches]
    pairs = zip(launches, libraries, strict=True)
    program = Program(
        own.result,
        own.constants,
        [(lower, upper, partial(refuse, complaint)) for lower, upper, complaint in own.orders],
        own.overlaps,
        [call.layouts[slot] for slot in call.allocated],
        own.written,
        [launch.words(library, own.positions.__getitem__) for launch, library in pairs],
    )
    words, referenced = program.assemble(call.library)
    return Executable(words, own, call.library, (referenced, libraries))

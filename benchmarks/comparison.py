"""Measures one cell: check every contender's results, then time them all side by side."""

import statistics
from collections.abc import Sequence

import numpy as np

from benchmarks.cell import Call, Cell, Options, Pass, Record
from benchmarks.floor import floor_seconds
from benchmarks.inputs import generator
from benchmarks.interfaces import INTERFACES, OURS, Interface
from benchmarks.peers import PEERS
from eltwise.cli.checking import as_arrays, difference
from eltwise.cli.timing import interleave

PREALLOCATED = " (out)"
YARDSTICK = "yardstick"


def checked_calls(
    cell: Cell, inputs: Sequence[np.ndarray], interface: Interface, peers: Sequence[str]
) -> tuple[dict[str, Call], list[str]]:
    """Every contender's calls by name, and how their results disagree with ours."""
    contenders = [interface(cell, inputs)]
    expected = as_arrays(contenders[0].allocating())
    for peer in peers:
        contenders += PEERS[peer](cell, inputs, expected)
    calls: dict[str, Call] = {}
    faults = []
    for contender in contenders:
        for suffix, call in (("", contender.allocating), (PREALLOCATED, contender.preallocated)):
            if call is not None:
                calls[contender.name + suffix] = call
                if fault := difference(contender.finish(call()), expected):
                    faults.append(f"{contender.name}{suffix} {fault}")
    return calls, faults


@np.errstate(all="ignore")  # NumPy overflows on the way to a right answer in the tails
def compare(cell: Cell, options: Options, earlier: Record | None) -> Record:
    """With an `earlier` record, only our side is run."""
    rng = generator(options, cell.name)
    inputs = cell.draw(rng)
    interface = INTERFACES[options.interface]
    # A peer that disagrees is still timed: leaving it out could only flatter us.
    calls, faults = checked_calls(cell, inputs, interface, () if earlier else options.peers)
    if cell.yardstick:
        calls[YARDSTICK] = cell.yardstick(interface, rng)

    own = {OURS, OURS + PREALLOCATED, YARDSTICK}
    peers = [name for name in calls if name not in own]
    turns, disturbed = interleave(calls, options.rounds, _leagues(peers))
    seconds = {name: statistics.median(times) for name, times in turns.items()}
    moved, working_set = _traffic(cell, inputs, as_arrays(calls[OURS]()))
    return {
        "note": cell.note,
        "shapes": [list(array.shape) for array in inputs],
        "ours": seconds[OURS],
        "ours preallocated": seconds.get(OURS + PREALLOCATED, seconds[OURS]),
        YARDSTICK: seconds.get(YARDSTICK),
        "peers": earlier["peers"] if earlier else {name: seconds[name] for name in peers},
        "bytes": moved,
        "floor": earlier["floor"] if earlier else floor_seconds(moved, working_set, options.rounds),
        "faults": faults,
        "disturbed": disturbed,
    }


def warm_inductor(cell: Cell, options: Options) -> Record:
    """Its compiles take longer than all the timing, and need no quiet machine."""
    inputs = cell.draw(generator(options, cell.name))
    return {"faults": checked_calls(cell, inputs, INTERFACES[options.interface], ["inductor"])[1]}


def _leagues(peers: Sequence[str]) -> list[list[str]]:
    """The calls that compete to be the fastest peer: those that allocate, and those that do not."""
    return [
        [name for name in peers if name.endswith(PREALLOCATED) is flag] for flag in (False, True)
    ]


def _traffic(
    cell: Cell, inputs: Sequence[np.ndarray], results: Sequence[np.ndarray]
) -> tuple[int, int]:
    """The bytes that must move, and the distinct bytes among them."""
    operands, grads = cell.operands_and_grads(cell.view(np, *inputs))
    read = [array for place, array in enumerate(operands) if place not in cell.unread]
    once = sum(array.nbytes for array in (*read, *grads, *results))
    if cell.passes is not Pass.BOTH:
        return once, once
    # Backward reads the operands again, or the results if that is enough and they are smaller.
    choices = [operands]
    if cell.op.needs(*operands, **cell.settings) == "output":
        choices.append(results[: cell.results])
    return once + min(sum(array.nbytes for array in arrays) for arrays in choices), once

"""Shares a nest out among groups of threads.

The axes fall into two spaces, each numbered as if flat. The innermost axis lies in the one called
*across*, which is taken in vectors, and the other is *down*. A thread keeps its place in one space
and walks along the other. Summed axes are the walked ones, so a sum stays in registers:

    no sum                      across: every axis        walks across
    a transposed operand        down: its dense axis      walks down
    row, channel or scalar sum  across: the summed axes   walks across
    column sum                  down: the summed axes     walks down
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from eltwise.backends.gpu.device import ALIGNMENT, Device, Target
from eltwise.graph.node import topological
from eltwise.plan.nest import Access, Nest

_WARP = 32
_SECTOR = 32  # bytes that memory is fetched in
_VECTORS_PER_LINE = 8  # of the cache
_BYTES_IN_FLIGHT = 32  # for each thread, to cover the latency of memory
# A longer running sum would lose accuracy.
_MOST_ROUNDS = 256
# With fewer, adding up a group's threads would cost more than its loop.
_FEWEST_SUMMED_ROUNDS = 4
_GROUPS_PER_UNIT = 16
_FEWEST_GROUPS_PER_UNIT = 4
_ELEMENTS_PER_PARTIAL = 128  # keeps partial sums under 2% of the operands
_WORTH_A_SECOND_LAUNCH = 1 << 14  # elements


class Space(NamedTuple):
    axes: tuple[int, ...]
    extents: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def divisors(self) -> list[int]:
        """The positions in one step along each axis."""
        return [math.prod(self.extents[axis + 1 :]) for axis in range(len(self.extents))]

    def jumps(self, access: Access) -> list[int]:
        """An operand's offset, in elements, is the sum of `position // divisor * jump`.

        A jump is 0 where the operand runs on from the next axis, and then costs no division.
        """
        strides = [access.strides[axis] // access.dtype.size for axis in self.axes]
        covered = [n * stride for n, stride in zip(self.extents, strides, strict=True)][1:]
        return [stride - inner for stride, inner in zip(strides, [*covered, 0], strict=False)]


class Spaces(NamedTuple):
    across: Space  # its last extent may be padded to whole vectors
    down: Space
    walks_down: bool
    lanes: int

    @property
    def vectors(self) -> int:
        return -(-self.across.size // self.lanes)

    @property
    def counts(self) -> tuple[int, int]:
        """The positions of the walked space, and of the other."""
        pair = self.vectors, self.down.size
        return pair[::-1] if self.walks_down else pair

    @property
    def crosses_rows(self) -> bool:
        return len(self.across.axes) > 1 and self.across.extents[-1] % self.lanes != 0

    def is_vector(self, access: Access, target: Target) -> bool:
        """Whether an operand's lanes lie side by side, aligned if its array is."""
        *outer, inner = self.across.jumps(access)
        if self.lanes == 1 or inner != 1 or (self.crosses_rows and any(outer)):
            return False
        size = access.dtype.size
        starts = [access.offset, *(jump * size for jump in (*outer, *self.down.jumps(access)))]
        return target.is_cpu or not any(n % min(self.lanes * size, ALIGNMENT) for n in starts)


class Partition(NamedTuple):
    spaces: Spaces
    unroll: int
    threads_across: int
    threads_down: int
    span: int  # the positions that one group walks

    @property
    def threads(self) -> tuple[int, int]:
        """A group's threads along the walked space, and along the other."""
        pair = self.threads_across, self.threads_down
        return pair[::-1] if self.spaces.walks_down else pair

    @property
    def groups(self) -> tuple[int, int]:
        """The groups along the walked space, and along the other."""
        walked, fixed = self.spaces.counts
        return -(-walked // self.span), -(-fixed // self.threads[1])


def partition(
    nest: Nest, summed: Sequence[int], device: Device, misaligned: Collection[int] = ()
) -> Partition:
    """`summed` are axes, and `misaligned` the slots whose arrays start between two vectors."""
    target, last = device.target, len(nest.extents) - 1
    transposed = None if summed else nest.transposed_axis()
    if summed:
        down = [axis for axis in range(last) if (axis in summed) != (last in summed)]
    else:
        down = [] if transposed is None else [transposed]
    large = [access for access in nest.accesses if nest.elements(access) == nest.size]
    operations = len(topological(write.value for write in nest.writes))
    spaces = _spaces(nest, down, bool(down) and last not in summed, 1)
    # Long formulas and many operands would run out of registers, and are not waiting for memory.
    if operations <= 400 and len(nest.accesses) <= 16:
        spaces = _in_vectors(nest, spaces, large, target, misaligned)

    fetched = spaces.lanes * sum(item.dtype.size for item in large if item in nest.reads.values())
    unroll = _floor_power(_BYTES_IN_FLIGHT // (fetched or _BYTES_IN_FLIGHT))
    unroll = 1 if target.is_cpu or operations > 100 else min(unroll, 8)
    across = _threads_across(spaces, unroll, device, bool(summed), large)
    one_round = Partition(spaces, unroll, across, target.threads // across, 1)
    walkers = one_round.threads[0]
    if spaces.down.axes:  # a thread computes even the copies that lie past the end of its walk
        unroll = min(unroll, _ceiling_power(-(-spaces.counts[0] // walkers)))
    one_round, step = one_round._replace(unroll=unroll), walkers * unroll
    rounds = _MOST_ROUNDS if target.is_cpu else 1
    if summed:
        rounds = _summed_rounds(nest, one_round._replace(span=step), device)
    return one_round._replace(span=step * rounds)


def _spaces(nest: Nest, down: Sequence[int], walks_down: bool, lanes: int) -> Spaces:
    across = [axis for axis in range(len(nest.extents)) if axis not in down]
    pair = (Space(tuple(axes), tuple(nest.extents[n] for n in axes)) for axes in (across, down))
    return Spaces(next(pair), next(pair), walks_down, lanes)


def _in_vectors(
    nest: Nest, scalar: Spaces, large: Sequence[Access], target: Target, misaligned: Collection[int]
) -> Spaces:
    """With lanes, if all the large operands can use them. Otherwise neighbouring threads take
    neighbouring elements, which memory serves almost as well."""
    narrowest = min((item.dtype.size for item in large if item.dtype.is_float), default=4)
    lanes = target.vector_bytes // max(narrowest, 4 if target.is_cpu else 2)
    flat = scalar._replace(lanes=lanes)
    *outer, row = flat.across.extents
    padded = flat._replace(across=flat.across._replace(extents=(*outer, row + -row % lanes)))
    choices = [padded, flat] if outer and row > 2 * lanes else [flat]
    if any(item.slot in misaligned for item in large):
        return scalar
    for spaces in choices:
        if all(spaces.is_vector(access, target) for access in large):
            return spaces
    return choices[0] if target.is_cpu else scalar


def _threads_across(
    spaces: Spaces, unroll: int, device: Device, is_summed: bool, large: Sequence[Access]
) -> int:
    threads = device.target.threads
    if not spaces.down.axes:
        return threads
    if not spaces.walks_down:  # several rounds of each row, and at least a warp side by side
        wanted = max(_floor_power(spaces.vectors // (unroll * _FEWEST_SUMMED_ROUNDS)), _WARP)
        wanted = min(wanted, _ceiling_power(-(-spaces.vectors // unroll)))  # if the row has room
    elif is_summed:  # narrower strips make more groups, and no more partial sums
        groups = spaces.vectors // _WARP * max(spaces.down.size // _ELEMENTS_PER_PARTIAL, 1)
        is_sparse = groups < device.units * _FEWEST_GROUPS_PER_UNIT
        wanted = _VECTORS_PER_LINE if is_sparse and spaces.lanes > 1 else _WARP
    else:  # a warp then uses whole sectors in both directions
        wanted = _SECTOR // min((item.dtype.size for item in large), default=4)
    rows = -(-spaces.down.size // (unroll if spaces.walks_down else 1))
    fitted = max(min(wanted, _ceiling_power(spaces.vectors)), threads // _ceiling_power(rows))
    return min(fitted, threads)


def _summed_rounds(nest: Nest, one_round: Partition, device: Device) -> int:
    """Few enough to fill the device with groups, and enough to keep the partial sums small."""
    rounds, others = one_round.groups
    spaces = one_round.spaces
    terms = spaces.down.size if spaces.walks_down else spaces.across.size
    sums = sum(map(nest.is_summed, nest.writes))
    splits = min(
        -(-device.units * _GROUPS_PER_UNIT // others),
        rounds // _FEWEST_SUMMED_ROUNDS,
        terms // (_ELEMENTS_PER_PARTIAL * sums),
        nest.size // _WORTH_A_SECOND_LAUNCH,
    )
    return -(-rounds // max(splits, -(-rounds // _MOST_ROUNDS)))


def _floor_power(n: int) -> int:
    return 1 << max(n.bit_length() - 1, 0)


def _ceiling_power(n: int) -> int:
    return 1 << (n - 1).bit_length()

"""Turns a nest into launches: a kernel, with the parameters for one set of layouts."""

import math
import struct
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from eltwise.backends.gpu.addressing import divider
from eltwise.backends.gpu.device import Device, Work
from eltwise.backends.gpu.kernel import Source, kernel_source
from eltwise.backends.gpu.partition import Partition, partition
from eltwise.backends.gpu.spec import KernelSpec, Output, Pattern
from eltwise.errors import ArgumentError, DeviceError
from eltwise.graph.node import Node, View, array
from eltwise.plan.layout import Layout, dense
from eltwise.plan.nest import Access, Nest, Write, arrange

_POINTER_BYTES = 8


class Launch(NamedTuple):
    nest: Nest
    summed: tuple[int, ...]  # axes
    partition: Partition
    device: Device
    # For each access, the elements between the partial sums of neighbouring groups.
    partial_jumps: Sequence[int]
    misaligned: Collection[int] = ()

    def for_misaligned(self, slots: Collection[int]) -> "Launch":
        """For arrays that start between two vectors. A sum keeps its order, and so its bits."""
        own = self.partition if self.summed else partition(self.nest, (), self.device, slots)
        return self._replace(partition=own, misaligned=slots)

    @property
    def spec(self) -> KernelSpec:
        nest, spaces, target = self.nest, self.partition.spaces, self.device.target

        def pattern(access: Access) -> Pattern:
            across, down = spaces.across.jumps(access), spaces.down.jumps(access)
            is_vector = spaces.is_vector(access, target) and access.slot not in self.misaligned
            moves = tuple(map(bool, across)), tuple(map(bool, down))
            return Pattern(access.dtype, *moves, across[-1] == 1, is_vector)

        return KernelSpec(
            target,
            nest.compute,
            32 if self._reach() < 1 << 31 else 64,
            spaces.lanes,
            self.partition.unroll,
            spaces.walks_down,
            spaces.across.extents[-1] != nest.extents[-1],
            spaces.crosses_rows,
            tuple((leaf, pattern(access)) for leaf, access in nest.reads.items()),
            tuple(
                Output(pattern(w.access), w.value, w.keep, nest.is_summed(w)) for w in nest.writes
            ),
        )

    def _reach(self) -> int:
        """No position or offset is larger, even in a thread that is past the end."""
        (groups, others), own = self.partition.groups, self.partition
        reaches = [max(groups * own.span, others * own.threads[1]) * own.spaces.lanes]
        for access, jump in zip(self.nest.accesses, self.partial_jumps, strict=True):
            pairs = zip(self.nest.extents, access.strides, strict=True)
            reaches.append(sum(n * abs(s) for n, s in pairs) // access.dtype.size + groups * jump)
        return max(*reaches, groups * others)

    def source(self) -> Source:
        source, name = kernel_source(self.spec), self.device.name
        if source.needs_float64 and not self.device.target.has_float64:
            raise DeviceError(
                f"{name} has no float64 (cl_khr_fp64), and this call computes or stores in it. "
                "Use float32 arrays, also for wide integers and for the gradient of a number."
            )
        return source

    def work(self) -> Work:
        source, bits = self.source(), self.spec.index_bits
        values = self._geometry(bits)
        words = [values[name] % (1 << bits) for name in source.geometry]
        number_bytes = sum(dtype.size for _, dtype in source.numbers)
        # As C lays the struct out: each field, and the whole, on a multiple of its size.
        geometry = bytes(-number_bytes % (bits // 8))
        geometry += struct.pack(f"={len(words)}{'I' if bits == 32 else 'Q'}", *words)
        geometry += bytes(-(number_bytes + len(geometry)) % _POINTER_BYTES)
        origins = [access.offset for access in self.nest.accesses]
        size = 2 * _POINTER_BYTES * len(origins) + number_bytes + len(geometry)
        if size > self.device.parameter_bytes:
            raise ArgumentError(
                f"the call's {len(origins)} arrays and {len(source.numbers)} numbers take {size} "
                f"bytes to describe, and {self.device.name} allows {self.device.parameter_bytes}. "
                "Divide the formula."
            )
        return Work(source.text, math.prod(self.partition.groups), origins, number_bytes, geometry)

    def _geometry(self, bits: int) -> dict[str, int]:
        """Every integer that a kernel may ask for, by name."""
        own, spaces = self.partition, self.partition.spaces
        groups_across = own.groups[spaces.walks_down]
        values = {
            "walked_count": spaces.counts[0],
            "fixed_count": spaces.counts[1],
            "span": own.span,
            "across_size": spaces.across.size,
            "row": self.nest.extents[-1],
            "padded_row": spaces.across.extents[-1],
            "threads_across": own.threads_across,
            "threads_across_shift": own.threads_across.bit_length() - 1,
            "threads_down": own.threads_down,
            "groups_across": groups_across,
            **divider("groups_across", groups_across, bits),
            **{f"partial_jump{n}": jump for n, jump in enumerate(self.partial_jumps)},
        }
        for name, space in (("across", spaces.across), ("down", spaces.down)):
            for axis, divisor in enumerate(space.divisors):
                values |= divider(f"{name}{axis}", divisor, bits)
            for n, access in enumerate(self.nest.accesses):
                values |= {f"{name}{k}_jump{n}": j for k, j in enumerate(space.jumps(access))}
        return values


def plan_launches(nest: Nest, device: Device, scratch: Callable[[Layout], int]) -> list[Launch]:
    """The launches that carry out a nest. `scratch` reserves a temporary and gives its slot.

    The first sums over the axes that all its sums share. Wherever that does not finish a sum, it
    writes partial ones, and a later, much smaller launch adds those up in a fixed order.
    """
    sums = [write for write in nest.writes if nest.is_summed(write)]
    axes = range(len(nest.extents))
    summed = tuple(n for n in axes if sums and not any(item.access.strides[n] for item in sums))
    kept = [axis for axis in axes if axis not in summed]
    kept_extents = [nest.extents[axis] for axis in kept]
    unfinished = [item for item in sums if not all(item.access.strides[axis] for axis in kept)]
    held = math.prod(kept_extents) * len(unfinished) * nest.compute.size
    if unfinished and (not summed or held > nest.scratch_budget):
        return [item for part in nest.by_sums() for item in plan_launches(part, device, scratch)]

    own = partition(nest, summed, device)
    splits = own.groups[0]
    writes, jumps = [], [0] * len(nest.reads)
    totals: dict[Node, tuple[Access, Write]] = {}
    for write in nest.writes:
        if write not in (sums if splits > 1 else unfinished):
            writes.append(write)
            jumps.append(0)
            continue
        layout = dense((splits, *kept_extents), nest.compute)
        partials = Access(scratch(layout), 0, layout.strides, nest.compute)
        strides = dict(zip(kept, layout.strides[1:], strict=True))
        in_group = partials._replace(strides=tuple(strides.get(axis, 0) for axis in axes))
        writes.append(Write(in_group, write.value, None))
        jumps.append(math.prod(kept_extents))
        leaf = array(View(-1 - len(totals)), nest.compute)
        final = write.access._replace(strides=(0, *(write.access.strides[axis] for axis in kept)))
        totals[leaf] = partials, Write(final, leaf, write.keep)
    launches = [Launch(nest._replace(writes=tuple(writes)), summed, own, device, jumps)]
    if totals:
        reads = {leaf: partials for leaf, (partials, _) in totals.items()}
        finals = tuple(write for _, write in totals.values())
        for part in arrange(Nest((splits, *kept_extents), reads, finals, nest.compute)).by_sums():
            launches += plan_launches(part, device, scratch)
    return launches

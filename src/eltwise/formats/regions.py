"""Finds the connected element-wise parts of a model that can each run as a unit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eltwise.errors import FormatError
from eltwise.formats import limits
from eltwise.formats.model import Model, Step


class Tensor(NamedTuple):
    """Unlike its name, this is never written twice."""

    name: str
    writer: int | None = None  # the step's position; None for one of the model's inputs
    result: int = 0


class Region(NamedTuple):
    steps: tuple[int, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


class Dataflow:
    """Which step reads which tensor."""

    def __init__(self, model: Model) -> None:
        limits.STEPS.check(len(model.steps))
        self.steps: Sequence[Step] = model.steps
        self.inputs = tuple(map(Tensor, dict.fromkeys(model.inputs)))
        self.reads: list[tuple[Tensor, ...]] = []
        self.writes: list[tuple[Tensor, ...]] = []
        self.readers: dict[Tensor, list[int]] = {}
        current = {tensor.name: tensor for tensor in self.inputs}
        for position, step in enumerate(model.steps):
            self.reads.append(_look_up(current, step.inputs, f"layer {step.name!r}: its input"))
            for tensor in self.reads[-1]:
                self.readers.setdefault(tensor, []).append(position)
            self.writes.append(tuple(Tensor(n, position, i) for i, n in enumerate(step.outputs)))
            current.update((tensor.name, tensor) for tensor in self.writes[-1])
        self.outputs = _look_up(current, model.outputs, "the output")

    def whole(self) -> Region:
        return Region(tuple(range(len(self.steps))), self.inputs, self.outputs)

    def regions(self) -> list[Region]:
        """In an order in which they can run. No path leaves a region and comes back to it.

        A stage counts the foreign steps on the way to a step, so a path that leaves a stage's
        element-wise steps only reaches later stages. A region is a connected part of one stage.
        """
        stages: list[int] = []
        for position, step in enumerate(self.steps):
            after = max((stages[writer] for writer in self._writers(position)), default=0)
            stages.append(after + (step.op is None))
        for group in reversed(self._connected(stages)):
            self._postpone(group, stages)
        results = set(self.outputs)
        return [self._region(group, results) for group in self._connected(stages)]

    def _writers(self, position: int) -> Iterator[int]:
        return (tensor.writer for tensor in self.reads[position] if tensor.writer is not None)

    def _followers(self, position: int) -> Iterator[int]:
        return (step for tensor in self.writes[position] for step in self.readers.get(tensor, ()))

    def _connected(self, stages: list[int]) -> list[list[int]]:
        free = {position for position, step in enumerate(self.steps) if step.op is not None}
        groups = []
        for start in sorted(free, key=lambda position: (stages[position], position)):
            if start not in free:
                continue
            free.remove(start)
            group = [start]
            for member in group:
                for other in (*self._writers(member), *self._followers(member)):
                    if other in free and stages[other] == stages[start]:
                        free.remove(other)
                        group.append(other)
            groups.append(sorted(group))
        return groups

    def _postpone(self, group: list[int], stages: list[int]) -> None:
        """Move a group to the stage of an element-wise reader, if nothing needs it sooner."""
        readers = {reader for member in group for reader in self._followers(member)} - set(group)
        ours = [stages[reader] for reader in readers if self.steps[reader].op is not None]
        foreign = [stages[reader] for reader in readers if self.steps[reader].op is None]
        if ours and (stage := min(ours)) < min(foreign, default=stage + 1):
            for member in group:
                stages[member] = stage

    def _region(self, group: list[int], results: set[Tensor]) -> Region:
        members = set(group)
        read = (tensor for member in group for tensor in self.reads[member])
        inputs = dict.fromkeys(tensor for tensor in read if tensor.writer not in members)
        outputs = (
            tensor
            for member in group
            for tensor in self.writes[member]
            if tensor in results
            or tensor not in self.readers
            or not members.issuperset(self.readers[tensor])
        )
        return Region(tuple(group), tuple(inputs), tuple(outputs))


def _look_up(tensors: dict[str, Tensor], names: Sequence[str], role: str) -> tuple[Tensor, ...]:
    for name in names:
        if name not in tensors:
            raise FormatError(f"{role} {name!r} is neither an input nor an earlier layer's result.")
    return tuple(tensors[name] for name in names)

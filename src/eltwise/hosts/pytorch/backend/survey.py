"""What every node of a graph holds, writes and saves for backward, as eager PyTorch runs it."""

import operator
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from eltwise.hosts.pytorch.backend.calls import changes_metadata, is_call, is_trusted, name_of
from eltwise.hosts.pytorch.backend.examples import (
    NUMBERS,
    Spec,
    example,
    extent,
    spec_of,
    storage_id,
    tensors_in,
)
from eltwise.hosts.pytorch.backend.modes import Modes, modes_by_node
from eltwise.hosts.pytorch.backend.probe import Effects, Probe

_UNKNOWN = "it changes a mode, or its effects are unknown"


@dataclass(eq=False)
class Memory:
    """A storage."""

    nbytes: int  # what saving it for backward costs: nothing for a parameter
    # Known outside the graph. Dynamo does not guard against two of these being the same.
    is_external: bool = False
    is_returned: bool = False

    @property
    def escapes(self) -> bool:
        return self.is_external or self.is_returned

    def may_be(self, other: "Memory") -> bool:
        return self is other or (self.is_external and other.is_external)


class Contents(NamedTuple):
    """What a storage holds between two writes. Fusing a write gives each a storage of its own."""

    memory: Memory
    writes: int


class Survey:
    """A node whose effects are unknown is a barrier: nothing moves past it, for the reason given.

    Making a survey also points later uses of a tensor that is updated in place at the update.
    That changes no meaning, and lets the update be found by following the data.
    """

    def __init__(self, graph: Graph, modes: Modes) -> None:
        self.nodes: list[Node] = list(graph.nodes)
        self.position = {node: index for index, node in enumerate(self.nodes)}
        self.modes = modes_by_node(graph, modes)
        # With an entry for each tensor in a node's value; `specs` lacks any that are not plain.
        self.specs: dict[Node, list[Spec]] = {}
        self.contents: dict[Node, list[Contents]] = {}
        self.barriers: dict[Node, str] = {}
        self.writes: dict[Node, set[Memory]] = {}
        self.saves: dict[Node, set[Contents]] = defaultdict(set)
        self.savers: dict[Contents, set[Node]] = defaultdict(set)
        self._updates: set[Node] = set()  # writes that return the tensor written
        self._holders: dict[Memory, list[Node]] = defaultdict(list)
        self._write_counts: dict[Memory, int] = defaultdict(int)
        self._unsettled = _unsettled_storages(self.nodes)
        self._probe = Probe()
        for node in self.nodes:
            self._visit(node)

    def memories(self, *nodes: Node) -> list[Memory]:
        return [item.memory for node in nodes for item in self.contents[node]]

    def read_by(self, reader: Node, node: Node) -> list[Contents]:
        """What the reader finds in the node's tensors, which may have been written since."""
        before = [item for item in self.writes if self.position[item] < self.position[reader]]
        return [
            Contents(memory, sum(memory in self.writes[item] for item in before))
            for memory in self.memories(node)
        ]

    def is_alias(self, node: Node) -> bool:
        """Whether its result is a view of an argument, or an argument unchanged."""
        given = self.memories(*node.all_input_nodes)
        return node not in self.writes and any(item in given for item in self.memories(node))

    def is_unobserved_write(self, node: Node) -> bool:
        """Whether nobody could tell if this update made a new tensor instead."""
        if node not in self._updates:
            return False
        (memory,) = self.memories(node)
        # Outside grad mode an update keeps the tensor's history, which a new tensor would lose.
        keeps_history = self.specs[node][0].requires_grad and not self.modes[node].records
        if memory.is_external or keeps_history or self.writes[node] != {memory}:
            return False
        here = self.position[node]
        earlier = [item for item in self._holders[memory] if self.position[item] < here]
        return all(self.position[user] <= here for item in earlier for user in item.users)

    def set_saved(self, node: Node, saved: Collection[Contents]) -> None:
        for item in self.saves[node]:
            self.savers[item].remove(node)
        self.saves[node] = set(saved)
        for item in saved:
            self.savers[item].add(node)

    def _visit(self, node: Node) -> None:
        tensors = tensors_in(example(node))
        here = (item for item in tensors if item.device == self.modes[node].device)
        specs = [spec_of(item) for item in here if _storage(item) not in self._unsettled]
        self.specs[node] = list(filter(None, specs))
        if node.op == "output":
            for memory in self.memories(*node.all_input_nodes):
                memory.is_returned = True
            memories = []
        elif is_call(node):
            memories = self._visit_call(node)
        else:
            memories = self._new_memories(node, is_external=True)
        self.contents[node] = [self._now(memory) for memory in memories]
        for memory in memories:
            self._holders[memory].append(node)

    def _visit_call(self, node: Node) -> list[Memory]:
        inputs, value = node.all_input_nodes, example(node)
        if is_item(node):
            return self._item_memories(node)
        if not is_trusted(node):
            return self._bar(node, _UNKNOWN)
        if all(isinstance(item, (*NUMBERS, torch.SymBool)) for item in tree_leaves(value)):
            return []
        if any(len(self.specs[item]) != len(tensors_in(example(item))) for item in (node, *inputs)):
            return self._bar(node, "a tensor is not a plain CPU or CUDA one of a settled shape")
        if self.memories(*inputs):
            effects = self._probe.effects(node, self.specs, self.modes[node])
            is_as_dynamo_saw = effects and len(effects.aliases) == len(self.specs[node])
            if effects and is_as_dynamo_saw and (effects.aliases or effects.written):
                return self._apply(node, effects)
        elif self.specs[node]:
            return self._new_memories(node)
        return self._bar(node, _UNKNOWN)

    def _item_memories(self, node: Node) -> list[Memory]:
        (whole,) = node.all_input_nodes
        items, memories = tensors_in(example(whole)), self.memories(whole)
        by_identity = dict(zip(map(id, items), memories, strict=True))
        return [by_identity[id(item)] for item in tensors_in(example(whole)[node.args[1]])]

    def _apply(self, node: Node, effects: Effects) -> list[Memory]:
        memories = self.memories(*node.all_input_nodes)
        first_result = len(memories)
        for alias, new in zip(effects.aliases, self._new_memories(node), strict=True):
            memories.append(memories[alias] if alias < len(memories) else new)
        self._write(node, {memories[index] for index in effects.written})
        saved = [memories[index] for index in effects.saved] + [Memory(effects.saved_temporaries)]
        self.set_saved(node, [self._now(memory) for memory in saved])
        if effects.written and effects.returns_first:
            self._updates.add(node)
            node.all_input_nodes[0].replace_all_uses_with(
                node, lambda user: self.position[user] > self.position[node]
            )
        return memories[first_result:]

    def _bar(self, node: Node, reason: str) -> list[Memory]:
        self.barriers[node] = reason
        for memory in self.memories(*node.all_input_nodes):
            memory.is_external = True
        changed = [item for item in node.all_input_nodes if _is_ever_written(item)]
        self._write(node, set(self.memories(*changed)))
        return self._new_memories(node, is_external=True)

    def _write(self, node: Node, memories: set[Memory]) -> None:
        for memory in memories:
            self.writes[node] = memories
            self._write_counts[memory] += 1

    def _now(self, memory: Memory) -> Contents:
        return Contents(memory, self._write_counts[memory])

    def _new_memories(self, node: Node, *, is_external: bool = False) -> list[Memory]:
        return [Memory(_cost(tensor), is_external) for tensor in tensors_in(example(node))]


def is_item(node: Node) -> bool:
    """Whether it takes one of the several results of another node."""
    if node.target is not operator.getitem or len(node.all_input_nodes) != 1:
        return False
    return isinstance(example(node.all_input_nodes[0]), tuple | list)


def _cost(tensor: torch.Tensor) -> int:
    spec = spec_of(tensor)
    return extent(spec.layout) if spec and not isinstance(tensor, torch.nn.Parameter) else 0


def _is_ever_written(node: Node) -> bool:
    return any(item.is_inference() or item._version for item in tensors_in(example(node)))


def _storage(tensor: torch.Tensor) -> int | None:
    return storage_id(tensor) if spec_of(tensor) else None


def _unsettled_storages(nodes: list[Node]) -> set[int | None]:
    """Those of tensors whose examples show only what they became."""

    def reshaped() -> Iterator[Node]:
        for node in filter(changes_metadata, filter(is_call, nodes)):
            # After `set_`, nothing says which other tensors the old storage was shared with.
            yield from nodes if name_of(node) == "set_" else node.all_input_nodes[:1]

    return {_storage(tensor) for node in reshaped() for tensor in tensors_in(example(node))}

"""Which nodes are element-wise, and which of them can move down to join a later one.

Nodes only ever sink to their region's root, so no cycle can form and all others keep their order.
"""

from collections.abc import Iterator

import torch
from torch.fx import Node

from eltwise.graph.dtypes import FLOAT64
from eltwise.hosts.pytorch.backend.calls import called_op, is_call, name_of
from eltwise.hosts.pytorch.backend.examples import NUMBERS, example
from eltwise.hosts.pytorch.backend.profit import is_worth_repeating
from eltwise.hosts.pytorch.backend.recipe import Forecasts, operands_of
from eltwise.hosts.pytorch.backend.region import Region
from eltwise.hosts.pytorch.backend.survey import Survey, is_item

_MOST_MEMBERS = 48
_NOT_ELEMENT_WISE = "it is not element-wise, or has no kernel"
# These trace, but their point is the result's memory or history, which a formula does not have.
_LEFT_ALONE = ("clone", "contiguous", "detach")

_CASTS = ("to", "type", "type_as", "long", "int", "short", "char", "byte")


class Growth:
    """`alone` has each node that can be fused, as a region of its own; `refused`, why not."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._forecasts = Forecasts()
        self.alone: dict[Node, Region] = {}
        self.refused: dict[Node, str] = {}
        self.fused: dict[Node, Node] = {}  # each node that has joined a region, with its root
        for node in survey.nodes:
            has_effect = survey.contents[node] or node in survey.writes or node in survey.barriers
            if is_call(node) and has_effect and not is_item(node):
                self._examine(node)
        self._refuse_index_arithmetic()

    def _examine(self, node: Node) -> None:
        survey = self._survey
        if reason := survey.barriers.get(node) or self._unsuitable(node):
            self.refused[node] = reason
            return
        alone = Region([node], survey, self._forecasts)
        if alone.forecast is None:
            self.refused[node] = _NOT_ELEMENT_WISE
        elif any(map(self._is_integer, (node, *alone.inputs))):
            self.refused[node] = "it works on integers"
        elif not alone.matches_types_and_shapes():
            self.refused[node] = "PyTorch gives its result another type or shape"
        elif node in survey.writes and not survey.is_unobserved_write(node):
            self.refused[node] = "it writes to a tensor that may be seen under another name"
        else:
            self.alone[node] = alone
            if called_op(node):  # on fake tensors, an op saves more than it really does
                survey.set_saved(node, alone.saved(alone.forecast))

    def _unsuitable(self, node: Node) -> str | None:
        values = [example(item) for item in operands_of(node)]
        are_operands = all(isinstance(item, (torch.Tensor, *NUMBERS)) for item in values)
        if are_operands and any(map(torch.is_tensor, values)) and name_of(node) not in _LEFT_ALONE:
            return None
        return _NOT_ELEMENT_WISE

    def _is_integer(self, node: Node) -> bool:
        return any(spec.layout.dtype.kind in ("int", "uint") for spec in self._survey.specs[node])

    def _refuse_index_arithmetic(self) -> None:
        """In T5's `(log(n / 8) / log(16) * 8).long()`, a last bit chooses the position bucket."""
        casts = [node for node in self._survey.nodes if is_call(node) and name_of(node) in _CASTS]
        waiting = [node.all_input_nodes for node in filter(self._is_integer, casts)]
        while waiting:
            for node in waiting.pop():
                if self.alone.pop(node, None):
                    self.refused[node] = "its rounding could change an integer made from it"
                    waiting.append(node.all_input_nodes)

    def can_be_root(self, node: Node) -> bool:
        is_free = node in self.alone and node not in self.fused and bool(node.users)
        return is_free and torch.is_tensor(example(node)) and not self._survey.is_alias(node)

    def regions(self, root: Node) -> Iterator[Region]:
        """Ever larger regions that end at the root."""
        survey = self._survey
        members, needed = [root], set(operands_of(root))
        barriers = [survey.position[node] for node in survey.barriers]
        fence = max((place for place in barriers if place < survey.position[root]), default=-1)
        yield self.alone[root]
        while needed and len(members) < _MOST_MEMBERS:
            node = max(needed, key=survey.position.__getitem__)  # whose users are all decided
            if survey.position[node] <= fence:
                return
            group = self._group(node)
            needed -= set(group)
            if self._can_join(group, members):
                members = group + members
                needed |= set(operands_of(group[0]))
                yield Region(members, survey, self._forecasts)

    def _group(self, node: Node) -> list[Node]:
        """A node with several results joins with all of them, or not at all."""
        if not is_item(node):
            return [node]
        (whole,) = node.all_input_nodes
        return [whole, *sorted(whole.users, key=self._survey.position.__getitem__)]

    def _can_join(self, group: list[Node], members: list[Node]) -> bool:
        survey, (node, *items), root = self._survey, group, members[-1]
        if node not in self.alone or node in self.fused or not all(map(is_item, items)):
            return False
        start = survey.position[node]
        if survey.nodes[start : start + len(group)] != group:
            return False
        return (
            self._is_double(node) == self._is_double(root)
            and is_worth_repeating(self.alone[node], self.alone[root])
            and not self._is_overwritten(node, members)
            and all(self._serves_others(item, node, members) for item in items or group)
        )

    def _is_double(self, node: Node) -> bool:
        """Whether it computes in float64. An op has one compute type, and so cannot mix them."""
        specs = self._survey.specs
        rank = len(specs[node][0].layout.shape)
        layouts = [spec.layout for item in (node, *operands_of(node)) for spec in specs[item]]
        return any(item.dtype is FLOAT64 and (item.shape or not rank) for item in layouts)

    def _is_overwritten(self, node: Node, members: list[Node]) -> bool:
        """Whether what the node reads may change before the root runs."""
        survey = self._survey
        read = survey.memories(*operands_of(node))
        return any(
            memory.may_be(other)
            for writer in survey.nodes[survey.position[node] : survey.position[members[-1]]]
            if writer is not node and writer not in members and writer not in self.fused
            for memory in survey.writes.get(writer, ())
            for other in read
        )

    def _serves_others(self, node: Node, maker: Node, members: list[Node]) -> bool:
        """Whether the users outside the region, if any, can take the node as one of its results."""
        survey, root = self._survey, members[-1]
        others = [self.fused.get(user, user) for user in node.users if user not in members]
        if not others:
            return True
        (spec,), (memory,) = survey.specs[node], survey.memories(node)
        # Someone outside may ask for the gradient at this tensor, and the root's would bypass it.
        if survey.is_alias(maker) or (memory.escapes and spec.requires_grad):
            return False
        is_in_time = all(survey.position[user] > survey.position[root] for user in others)
        return is_in_time and spec.layout.shape == survey.specs[root][0].layout.shape

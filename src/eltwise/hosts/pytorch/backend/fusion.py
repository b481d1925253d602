"""Chooses a graph's regions, from its end backwards, and replaces each with a call of its op."""

import operator
from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule, Node

from eltwise.hosts.pytorch.backend.calls import name_of
from eltwise.hosts.pytorch.backend.checkpoints import fusible_body
from eltwise.hosts.pytorch.backend.growth import Growth
from eltwise.hosts.pytorch.backend.modes import Modes
from eltwise.hosts.pytorch.backend.pieces import cut_of
from eltwise.hosts.pytorch.backend.profit import Profit, profit_of
from eltwise.hosts.pytorch.backend.region import Region
from eltwise.hosts.pytorch.backend.report import Fused, Left, publish, source_of
from eltwise.hosts.pytorch.backend.survey import Survey, is_item
from eltwise.op import Op


class Fusion:
    def __init__(self, module: GraphModule, modes: Modes, *, must_pay: bool) -> None:
        self._module = module
        self._must_pay = must_pay
        self._survey = Survey(module.graph, modes)
        self._growth = Growth(self._survey)
        self._reasons = dict(self._growth.refused)
        self._chosen: dict[Node, tuple[Region, Profit]] = {}  # by root

    def run(self) -> None:
        for node in reversed(self._survey.nodes):
            if self._growth.can_be_root(node):
                self._choose_region(node)
        for node in self._survey.nodes:
            if body := fusible_body(self._module, node):
                Fusion(body, self._survey.modes[node], must_pay=self._must_pay).run()
            elif node in self._chosen:
                publish(_described(*self._chosen[node]))
            elif node in self._reasons and node not in self._growth.fused:
                publish(Left(name_of(node), self._reasons[node], source_of(node)))

        # Last first: a region's inputs are then still the nodes that it was planned with.
        for region, _ in self._chosen.values():
            self._replace(region)
        self._module.recompile()

    def _choose_region(self, root: Node) -> None:
        growth, acceptable = self._growth, []
        for region in growth.regions(root):
            reason = region.hazard(growth.fused)
            if reason is None:
                profit = profit_of(region, growth.alone)
                reason = profit.objection() if self._must_pay else None
            if reason is None:
                acceptable.append((region, profit))
            else:
                self._reasons[root] = reason
        if not acceptable:
            return
        largest_first = acceptable[::-1] if self._must_pay else acceptable[-1:]
        region, _ = self._chosen[root] = max(largest_first, key=lambda pair: pair[1].score)
        assert region.forecast is not None
        saved = region.saved(region.forecast)
        for node in region.members:
            growth.fused[node] = root
            self._survey.set_saved(node, saved if node is root else ())
            if cut := cut_of(node):
                cut.guard(node)

    def _replace(self, region: Region) -> None:
        graph = self._module.graph
        assert region.forecast is not None
        with graph.inserting_before(region.root):
            inputs = [
                graph.call_method("detach", (node,))
                if region.requires_grad(node) and node not in region.wanted
                else node
                for node in region.inputs
            ]
            results = [graph.call_function(_as_function(region.forecast.op), tuple(inputs))]
            if len(region.outputs) > 1:
                results = [
                    graph.call_function(operator.getitem, (results[0], index))
                    for index in range(len(region.outputs))
                ]
        for output, result in zip(region.outputs, results, strict=True):
            output.replace_all_uses_with(result, lambda user: user not in region.members)
        for node in reversed(region.members):
            graph.erase_node(node)


def _as_function(op: Op) -> Callable[..., Any]:
    def fused(*inputs: Any) -> Any:
        return op(*inputs)

    return fused


def _described(region: Region, profit: Profit) -> Fused:
    operations = tuple(
        "slice" if node.target is operator.getitem else name_of(node)
        for node in region.members
        if not is_item(node)
    )
    shape = region.result_layouts()[-1].shape
    return Fused(operations, shape, profit.bytes_freed, source_of(region.root))

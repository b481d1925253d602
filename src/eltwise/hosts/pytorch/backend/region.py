"""Nodes that might run as one op, at the place of the last of them, and whether they safely can."""

from collections.abc import Collection, Sequence

from torch.fx import Node

from eltwise.graph.dtypes import FLOAT32
from eltwise.hosts.pytorch.backend.examples import Spec
from eltwise.hosts.pytorch.backend.recipe import Forecast, Forecasts, Recipe, operands_of
from eltwise.hosts.pytorch.backend.survey import Contents, Survey
from eltwise.plan.layout import Layout


class Region:
    """`members` are in the graph's order. The last is the root, which the others lead to."""

    def __init__(self, members: Sequence[Node], survey: Survey, forecasts: Forecasts) -> None:
        self.members = members
        self.root = members[-1]
        self.survey = survey
        inside = set(members)
        # Each input, with the first member that reads it.
        self._readers: dict[Node, Node] = {}
        for node in members:
            for item in operands_of(node):
                if item not in inside:
                    self._readers.setdefault(item, node)
        self.inputs = list(self._readers)
        self.outputs = [node for node in members if node is self.root or set(node.users) - inside]
        self.records = survey.modes[self.root].records
        self.wanted = self._differentiated_inputs()
        recipe = Recipe(members, self.inputs, self.outputs, list(filter(self._is_widened, members)))
        self.forecast = forecasts.of(recipe, tuple(map(self._input_spec, self.inputs)))

    def requires_grad(self, node: Node) -> bool:
        return self.records and any(spec.requires_grad for spec in self.survey.specs[node])

    def _is_widened(self, node: Node) -> bool:
        types = {spec.layout.dtype for spec in self.survey.specs[node]}
        return self.survey.modes[node].autocasts and types == {FLOAT32}

    def _differentiated_inputs(self) -> list[Node]:
        """Not those that only decide a condition: eager gives them no gradient, not even zeros."""
        reached = set(filter(self.requires_grad, self.outputs))
        for node in reversed(self.members):
            if node in reached:
                reached.update(filter(self.requires_grad, operands_of(node)))
        return [node for node in self.inputs if node in reached]

    def _input_spec(self, node: Node) -> Spec | None:
        specs = self.survey.specs[node]
        return Spec(specs[0].layout, node in self.wanted) if specs else None

    def result_layouts(self) -> list[Layout]:
        return [spec.layout for node in self.outputs for spec in self.survey.specs[node]]

    def saved(self, forecast: Forecast) -> set[Contents]:
        """What the op keeps for backward."""
        if forecast.saves_results:
            return {item for node in self.outputs for item in self.survey.contents[node]}
        inputs = [self.inputs[index] for index in forecast.saved_inputs]
        return {item for node in inputs for item in self.survey.read_by(self._readers[node], node)}

    def matches_types_and_shapes(self) -> bool:
        ours = self.forecast.results if self.forecast else []
        return [(item.shape, item.dtype) for item in ours] == [
            (item.shape, item.dtype) for item in self.result_layouts()
        ]

    def hazard(self, fused: Collection[Node]) -> str | None:
        """How the op would differ from eager. Writes that are already `fused` no longer happen."""
        survey, forecast = self.survey, self.forecast
        if forecast is None or not self.matches_types_and_shapes():
            return "the fused result would have another type or shape"
        if list(map(_strides, forecast.results)) != list(map(_strides, self.result_layouts())):
            return "the fused result would have other strides"
        if any(self.requires_grad(node) != bool(self.wanted) for node in self.outputs):
            return "only some of the results require a gradient"
        if any(map(self._is_exposed, self.saved(forecast))):
            return "it would save a tensor that the caller is free to write"
        saved = {item.memory for item in self.saved(forecast)}
        for writer, memories in survey.writes.items():
            is_later = survey.position[writer] > survey.position[self.root]
            if is_later and writer not in fused and saved & memories:
                return "it would save a tensor that is later written in place"
        return None

    def _is_exposed(self, saved: Contents) -> bool:
        """Whether it is a result, a buffer or data that eager does not save, and that others hold.

        Parameters and incoming activations do not count: if one is written, autograd raises.
        """
        survey, memory = self.survey, saved.memory
        is_tracked = not memory.nbytes or memory in survey.memories(*self.wanted)
        is_result = any(saved in survey.contents[node] for node in self.outputs)
        return memory.escapes and not survey.savers[saved] and (is_result or not is_tracked)


def _strides(layout: Layout) -> tuple[int, ...]:
    return layout.broadcast_strides(len(layout.shape))

"""Estimates what fusing a region gains: in time, and in bytes saved for backward.

The estimates only have to rank alternatives, so the constants are rough, and the same everywhere:
a model compiles to the same regions on every machine with its kind of device.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from torch.fx import Node

from eltwise.hosts.pytorch.backend.calls import called_op, name_of
from eltwise.hosts.pytorch.backend.pieces import cut_of
from eltwise.hosts.pytorch.backend.recipe import Forecast
from eltwise.hosts.pytorch.backend.region import Region
from eltwise.hosts.pytorch.backend.survey import Contents


class _Costs(NamedTuple):
    """In microseconds."""

    byte: float
    eager_call: float
    eager_backward_call: float
    fused_call: float
    fused_backward_call: float
    eager_function: float  # for each element of an exp, a sin, ...
    fused_function: float


# On a GPU arithmetic hides behind memory, so only passes and launches count.
_COSTS = {
    "cpu": _Costs(1 / 40_000, 2.5, 4.5, 3.0, 12.0, 2e-4, 0.7e-4),
    "cuda": _Costs(1 / 1_000_000, 6.0, 9.0, 12.0, 25.0, 0, 0),
}
_MARGIN = 1.15
_WORTH_OF_A_SAVED_BYTE = 2  # bytes moved

_CHEAP_PRIMITIVES = {
    *("array", "convert", "as_number", "cast"),
    *("add", "sub", "mul", "div", "neg", "abs", "fma", "copysign"),
    *("integer_power", "maximum", "minimum", "floor", "ceil", "trunc", "rint"),
    *("lt", "le", "eq", "ne", "where", "and", "or", "xor", "not"),
}
# How many arrays eager's backward reads and writes for each gradient. Other operations take one
# pass over the gradient, their result and what they saved. PyTorch is slow at making masks.
_EAGER_BACKWARD_ARRAYS = {
    **dict.fromkeys(("add", "iadd"), 0),
    **dict.fromkeys(("div", "truediv", "itruediv", "pow", "square", "reciprocal", "rsqrt"), 6),
    **dict.fromkeys(("clamp", "clip", "clamp_min", "clamp_max", "where", "masked_fill"), 10),
    **dict.fromkeys(("max", "min", "maximum", "minimum"), 10),
}


class Profit(NamedTuple):
    eager_time: float
    fused_time: float
    bytes_freed: int
    score: float

    def objection(self) -> str | None:
        if self.bytes_freed < 0:
            return "fused, it would save more for backward"
        if self.eager_time < self.fused_time * _MARGIN:
            return "fused, it would be no faster"
        return None


def profit_of(region: Region, alone: Mapping[Node, Region]) -> Profit:
    eager_time = sum(_eager_time(alone[node]) for node in region.members if node in alone)
    fused_time, freed = _fused_time(region), _bytes_freed(region)
    score = eager_time - fused_time + freed * _WORTH_OF_A_SAVED_BYTE * _costs(region).byte
    return Profit(eager_time, fused_time, freed, score)


def is_worth_repeating(producer: Region, root: Region) -> bool:
    """False for a costly function that broadcasting would repeat in the root's innermost loop."""
    own, result = producer.result_layouts()[0], root.result_layouts()[0]
    if own.size >= result.size or not _functions(producer):
        return True
    rank = max(len(own.shape), len(result.shape))
    moving = [pair for pair in enumerate(result.broadcast_strides(rank)) if pair[1]]
    innermost, _ = min(moving, key=lambda pair: pair[1], default=(0, 0))
    return not moving or not own.broadcast_strides(rank)[innermost]


def _costs(region: Region) -> _Costs:
    return _COSTS[region.survey.modes[region.root].device.type]


def _forecast(region: Region) -> Forecast:
    assert region.forecast is not None  # a region without one has a hazard, and is never priced
    return region.forecast


def _functions(region: Region) -> int:
    """How many costly functions a pass evaluates, over all elements."""
    count = sum(name not in _CHEAP_PRIMITIVES for name in _forecast(region).primitives)
    return count * region.result_layouts()[0].size


def _traffic(region: Region, nodes: Iterable[Node]) -> float:
    specs = region.survey.specs
    return sum(spec.layout.nbytes for n in nodes for spec in specs[n]) * _costs(region).byte


def _fused_time(region: Region) -> float:
    costs = _costs(region)
    forecast, arithmetic = _forecast(region), _functions(region) * costs.fused_function
    forward = costs.fused_call + arithmetic + _traffic(region, region.inputs + region.outputs)
    if not region.wanted:
        return forward
    saved = [region.inputs[index] for index in forecast.saved_inputs]
    moved = region.outputs + region.wanted + (region.outputs if forecast.saves_results else saved)
    return forward + costs.fused_backward_call + arithmetic + _traffic(region, moved)


def _eager_time(alone: Region) -> float:
    node, costs = alone.root, _costs(alone)
    if called_op(node):
        return _fused_time(alone)
    if cut_of(node):  # backward fills or concatenates a gradient for the whole
        return costs.eager_call + (
            costs.eager_backward_call + 2 * _traffic(alone, alone.inputs) if alone.wanted else 0
        )
    if alone.survey.is_alias(node):
        return 0
    result, arithmetic = _traffic(alone, [node]), _functions(alone) * costs.eager_function
    forward = costs.eager_call + arithmetic + result + _traffic(alone, alone.inputs)
    if not alone.wanted:
        return forward
    usual = 3 if alone.saved(_forecast(alone)) else 2
    arrays = _EAGER_BACKWARD_ARRAYS.get(name_of(node).rstrip("_"), usual)
    summed = sum(_traffic(alone, [item]) < result for item in alone.wanted)
    backward = arithmetic + (arrays * len(alone.wanted) + summed) * result
    return forward + costs.eager_backward_call + backward


def _bytes_freed(region: Region) -> int:
    """What another node saves costs nothing, and what leaves the graph may be saved out there."""
    survey, ours = region.survey, region.saved(_forecast(region))
    eager = {item for node in region.members for item in survey.saves[node]}

    def size(contents: Iterable[Contents]) -> int:
        return sum(item.memory.nbytes for item in contents)

    released = [
        item
        for item in eager - ours
        if survey.savers[item].issubset(region.members) and not item.memory.escapes
    ]
    return size(released) - size(item for item in ours if not survey.savers[item])

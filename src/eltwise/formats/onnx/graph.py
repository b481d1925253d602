"""Writes nodes of a formula into an ONNX graph."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from eltwise.arrays.ndarray import numpy_type
from eltwise.errors import FormatError
from eltwise.formats.model import Names
from eltwise.formats.onnx.lowering import lowered
from eltwise.formats.onnx.spelling import spelt
from eltwise.formats.onnx.tensors import ELEMENT_TYPES
from eltwise.graph.dtypes import BOOL, DType
from eltwise.graph.node import Node, Part, View, array, leaves, rewrite, topological, with_args
from eltwise.graph.symbol import Symbol, convert

_TO_THE_END = 2**63 - 1


class GraphWriter:
    def __init__(self, names: Names) -> None:
        self.nodes: list[Any] = []
        self.parameters: dict[str, Any] = {}
        self._names = names
        self._tensors: dict[Node, str] = {}
        self._ranks: dict[Node, int | None] = {}  # None for any
        self._splits: dict[tuple[str, int, int], list[str]] = {}

    def leaf(self, name: str, dtype: DType, rank: int | None) -> Node:
        """A node that stands for a tensor of the graph."""
        item = array(View(len(self._ranks)), dtype)
        self._tensors[item], self._ranks[item] = name, rank
        return item

    def parameter(self, name: str, value: Any, dtype: DType) -> Node:
        name = self._names.new(name)
        self.parameters[name] = value
        return self.leaf(name, dtype, value.ndim)

    def rank(self, item: Node) -> int | None:
        ranks = [self._ranks[leaf] for leaf in leaves([item], "array")]
        return None if None in ranks else max(filter(None, ranks), default=0)

    def without_views(self, roots: Sequence[Node], compute: DType) -> tuple[Node, ...]:
        """Write each piece and each lined-up weight, which then count as leaves."""
        lined_up: dict[tuple[Node, int], Node] = {}

        def cut(old: Node, args: tuple[Node, ...]) -> Node:
            if old.op not in ("part", "per_channel"):
                return with_args(old, args)
            whole, rank = args[0], self.rank(args[0])
            if old.op == "per_channel":
                if rank not in (1, None):
                    return whole
                if rank is None or (beside := self.rank(args[1])) is None:
                    raise FormatError(
                        "where a weight for each channel goes depends on the number of axes. Build "
                        "or call it first, or pass that number, as in rank=4."
                    )
                if (added := beside - 2) < 1:
                    return whole
                if (name := self._tensors.get(whole)) in self.parameters:
                    value = self.parameters[name].reshape(-1, *(1,) * added)
                    if (whole, added) not in lined_up:  # a tied weight stays one
                        lined_up[whole, added] = self.parameter(
                            f"{name}_per_channel", value, whole.dtype
                        )
                    return lined_up[whole, added]
            elif rank is not None and not -rank <= old.attr.axis < rank:
                raise FormatError(f"a value of rank {rank} has no axis {old.attr.axis} to split.")
            held = BOOL if old.dtype is BOOL else compute
            (name,) = self.write([whole], [held], compute)
            if old.op == "part":
                name = self._piece(name, old.attr)
            else:
                name = self.add("Unsqueeze", name, self._integers(range(1, added + 1)))
                rank = 1 + added
            return convert(Symbol(self.leaf(name, held, rank)), old.dtype).node

        return rewrite(roots, cut)

    def write(self, roots: Sequence[Node], dtypes: Sequence[DType], compute: DType) -> list[str]:
        """The tensors for these nodes in these types, each with the shape that a call gives it."""
        values = lowered(roots, compute)
        names = []
        for root, value, dtype in zip(roots, values, dtypes, strict=True):
            name = self._tensor(convert(Symbol(value), dtype).node)
            read = set(leaves([value], "array"))
            for leaf in leaves([root], "array"):
                if leaf not in read:
                    name = self.add("Expand", name, self.add("Shape", self._tensors[leaf]))
            names.append(name)
        return names

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = self._names.new(kind.lower())
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def _tensor(self, root: Node) -> str:
        spellings: dict[Node, Node] = {}

        def needed(item: Node) -> Sequence[Node]:
            if item in self._tensors:
                return ()
            spellings[item] = spelt(item)
            return item.args if spellings[item] is item else [spellings[item]]

        for item in topological([root], needed):
            if item in self._tensors:
                continue
            if spellings[item] is not item:
                name = self._tensors[spellings[item]]
            elif item.op == "constant":
                value = item.dtype.round(item.attr) if item.dtype.is_float else item.attr
                name = self._constant(np.array(value, numpy_type(item.dtype)))
            elif item.op == "convert":
                name = self.add("Cast", self._tensors[item.args[0]], to=ELEMENT_TYPES[item.dtype])
            else:
                inputs = (self._tensors[arg] for arg in item.args)
                name = self.add(item.op, *inputs, **dict(item.attr))
            self._tensors[item] = name
        return self._tensors[root]

    def _constant(self, value: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(value))

    def _integers(self, values: Iterable[int]) -> str:
        return self._constant(np.array(list(values), np.int64))

    def _piece(self, whole: str, part: Part) -> str:
        if part.interleaved:
            bounds = (part.piece, _TO_THE_END, part.axis, part.parts)
            return self.add("Slice", whole, *(self._integers([bound]) for bound in bounds))
        key = (whole, part.parts, part.axis)
        if key not in self._splits:
            first = self.add("Split", whole, axis=part.axis, num_outputs=part.parts)
            self.nodes[-1].output.extend(self._names.new(first) for _ in range(part.parts - 1))
            self._splits[key] = list(self.nodes[-1].output)
        return self._splits[key][part.piece]

"""Calls on arrays whose axes have names and labels.

The operands are aligned, and viewed with one axis for each name in the call. What they hold then
makes an ordinary call, on whichever library's arrays those are, and the results get labels back.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from eltwise.arrays.ndarray import as_plain
from eltwise.calls.call import Call, Request, operands_in
from eltwise.calls.dispatch import FORWARD, Args, Direction, Dispatcher, Kwargs
from eltwise.calls.formula import Formula, map_leaves
from eltwise.calls.gradients import Gradients
from eltwise.errors import ArgumentError
from eltwise.graph.node import Node, topological
from eltwise.hosts.plans import Plans, Shapes
from eltwise.plan.layout import Shape
from eltwise.plan.shapes import arrays_read

Dims = tuple[Hashable, ...]
_NOT_INPUTS = ("grad", "out")


@dataclass
class _StandIn:
    """An array with no elements, which splits and broadcasts whatever the real lengths are."""

    shape: Shape
    dtype: Any
    leaf: int


class _Reading(NamedTuple):
    """What a formula does with a call's operands, each given by its position."""

    outputs: list[list[int]]  # those that each output reads
    splits: list[tuple[int, list[int]]]  # an axis, and those that the value to be split reads
    wanted: Any  # the one that each gradient is for


def _read(formula: Formula, direction: Direction, request: Request) -> _Reading:
    gradients = None if direction is FORWARD else Gradients(formula, request)
    call = gradients.call if gradients else Call(formula, request)

    def positions(value: Node) -> list[int]:
        found = (call.operands[leaf.attr.slot] for leaf in arrays_read(value))
        return sorted({position(operand) for operand in found})

    def position(operand: Any) -> Any:
        if operand is not None and operand.is_absent:  # an input that `output` stands for
            operand = operands_in(request.options["output"])[0]
        return operand and operand.position

    parts = [item for item in topological(call.traced) if item.op == "part"]
    return _Reading(
        list(map(positions, call.outputs)),
        [(item.attr.axis, positions(item)) for item in parts],
        map_leaves(position, tuple(gradients.wanted)) if gradients else None,
    )


def _plain(name: str, value: Any) -> Any:
    """An operand without labels. An array with one of NumPy's types is left to its own route."""
    has_type = isinstance(getattr(value, "dtype", None), np.dtype)
    return value if has_type or name in ("dtype", "out") else as_plain(value, name)


_READINGS = Plans(_read)
_SHAPES = Shapes()


class LabelledCall:
    """A host subclasses this with the methods that raise here."""

    def dims_of(self, value: Any) -> Dims | None:
        """None for what has no labels."""
        raise NotImplementedError

    def dtype_of(self, value: Any) -> Any:
        raise NotImplementedError

    def data_of(self, value: Any) -> Any:
        raise NotImplementedError

    def align(self, values: list[Any]) -> list[Any]:
        """The values on common labels along all but `self.split`."""
        raise NotImplementedError

    def taken(self, value: Any, dim: Hashable, places: Any) -> Any:
        """The entries at these positions along a dimension."""
        raise NotImplementedError

    def labels_of(self, value: Any, dim: Hashable) -> Any:
        """A pandas index, or None."""
        raise NotImplementedError

    def result(self, data: Any, dims: Dims, models: list[Any]) -> Any:
        """A result with the labels of the aligned operands that it was computed from."""
        raise NotImplementedError

    def gradient(self, data: Any, aligned: Any, original: Any) -> Any:
        """A gradient with its argument's own labels. One that was left out has a gradient of 0."""
        raise NotImplementedError

    def __init__(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> None:
        self._dispatcher, self._arguments = dispatcher, (args, kwargs)
        leaves = dispatcher.named_leaves(args, kwargs)
        self.names = [name for name, _ in leaves]
        self.originals = [value for _, value in leaves]
        found = enumerate(map(self.dims_of, self.originals))
        self._dims = {leaf: dims for leaf, dims in found if dims is not None}
        self.originals = [x[1] if n in self._dims else _plain(*x) for n, x in enumerate(leaves)]
        self.dims = self._all_dims()
        self._values = list(self.originals)
        self._plan()
        self.split = self._split_dims()

        dtypes = [self.dtype_of(self._values[leaf]) for leaf in self._dims]
        if len(self._dims) > 1:
            self._keep_positions()
            aligned = self._align(list(self._dims))
            self._check_split_labels()
            if dtypes != list(map(self.dtype_of, aligned)):  # integers that now hold NaN
                self._plan()

    def _align(self, leaves: list[int]) -> list[Any]:
        values = [self._values[leaf] for leaf in leaves]
        aligned = self.align(values) if len(values) > 1 else values
        for leaf, value in zip(leaves, aligned, strict=True):
            self._values[leaf] = value
        return aligned

    def _keep_positions(self) -> None:
        """Aligning must not move an input's entries away from those of an operand without labels.

        So beside one the inputs must agree, and `grad` is put in their order.
        """
        inputs = [n for n in self._dims if self.names[n] not in (*_NOT_INPUTS, "output")]
        inputs = inputs or [n for n in self._dims if self.names[n] == "output"]
        followers = [n for n in self._dims if n not in inputs and self.names[n] != "out"]
        dims = [dim for dim in self.dims if dim not in self.split]
        for dim in dims:
            bare = [name for name in self._by_position(dim) if name not in (*_NOT_INPUTS, "output")]
            indexes = self._indexes(inputs, dim) if bare else []
            if not all(index.equals(indexes[0]) for index in indexes):
                raise ArgumentError(
                    f"`{bare[0]}` goes by position along {dim!r}, where the labels of the other "
                    "arguments differ. Give it labels too, or align them first."
                )
        if followers:
            self._align(inputs)
            for dim, leaf in product(dims, followers):
                if indexes := self._indexes(inputs, dim):
                    self._follow(leaf, dim, indexes[0])

    def _indexes(self, leaves: Iterable[int], dim: Hashable) -> list[Any]:
        found = (self.labels_of(self._values[leaf], dim) for leaf in leaves)
        return [index for index in found if index is not None]

    def _follow(self, leaf: int, dim: Hashable, labels: Any) -> None:
        own = self.labels_of(self._values[leaf], dim)
        if own is None or own.equals(labels):
            return
        has_same_levels = own.nlevels == labels.nlevels == 1 or own.names == labels.names
        if own.is_unique and has_same_levels and ((places := own.get_indexer(labels)) >= 0).all():
            self._values[leaf] = self.taken(self._values[leaf], dim, places)
        elif bare := self._by_position(dim):
            raise ArgumentError(
                f"`{self.names[leaf]}` lacks some of the result's labels along {dim!r}, where "
                f"`{bare[0]}` goes by position. Reindex `{self.names[leaf]}` like the result."
            )

    def _by_position(self, dim: Hashable) -> list[str]:
        """The names of the arguments that have several entries along a dimension, but no labels."""

        def is_bare(leaf: int, value: Any) -> bool:
            shape = value.shape if _SHAPES.is_array(value) else ()
            extents = dict(zip(self._dims.get(leaf, self.dims)[::-1], shape[::-1], strict=False))
            has_labels = leaf in self._dims and self.labels_of(value, dim) is not None
            return extents.get(dim, 1) > 1 and not has_labels

        return [self.names[n] for n, value in enumerate(self.originals) if is_bare(n, value)]

    @cached_property
    def _data(self) -> list[Any]:
        return list(map(self._expanded, range(len(self._values))))

    def run(self) -> Any:
        return self._label(self._dispatcher.native(*self.unlabelled()))

    def unlabelled(self) -> tuple[Args, Kwargs]:
        with self._dispatcher.formula.naming_errors():
            return self._replaced(self._data)

    def _replaced(self, values: Iterable[Any]) -> tuple[Args, Kwargs]:
        remaining = iter(values)
        return self._dispatcher.each_leaf(lambda *_: next(remaining), *self._arguments)

    def union(self, leaves: Iterable[int]) -> Dims:
        """The dimensions of some operands, in the order that arithmetic on them would give."""
        return tuple(dict.fromkeys(dim for leaf in leaves for dim in self._dims.get(leaf, ())))

    def _all_dims(self) -> Dims:
        inputs = [n for n in self._dims if self.names[n] not in _NOT_INPUTS]
        dims = self.union(sorted(inputs, key=lambda n: self.names[n] == "output") or self._dims)
        for leaf, (name, value) in enumerate(zip(self.names, self.originals, strict=True)):
            if len(set(own := self._dims.get(leaf, ()))) < len(own):
                raise ArgumentError(f"`{name}` repeats a dimension in {own}. Rename one.")
            if extra := [dim for dim in own if dim not in dims]:
                raise ArgumentError(f"`{name}` has the dimension {extra[0]!r}, which no input has.")
            if name != "dtype" and leaf not in self._dims and getattr(value, "ndim", 0) > len(dims):
                raise ArgumentError(
                    f"`{name}` has {value.ndim} axes without names, and the other arguments name "
                    f"only {dims}. Give it labels too."
                )
        return dims

    def _plan(self) -> None:
        def stand_in(leaf: int, value: Any) -> Any:
            if self.names[leaf] in ("dtype", "out"):
                return None
            if self.names[leaf] == "grad" and value is not None:
                return 1.0  # its shape is for the real call to check
            if leaf in self._dims:
                return _StandIn((0,) * len(self.dims), self.dtype_of(value), leaf)
            is_array = _SHAPES.is_array(value)
            return _StandIn((0,) * len(value.shape), value.dtype, leaf) if is_array else value

        stand_ins = [stand_in(leaf, value) for leaf, value in enumerate(self._values)]
        request, operands = self._dispatcher.request(_SHAPES, *self._replaced(stand_ins))
        self._reading = _READINGS.get(self._dispatcher, request)
        self._leaf_at = [getattr(operand, "leaf", None) for operand in operands]

    def _leaves(self, positions: Iterable[int | None]) -> list[int]:
        """The labelled ones among some operands."""
        leaves = (self._leaf_at[position] for position in positions if position is not None)
        return [leaf for leaf in leaves if leaf in self._dims]

    def _split_dims(self) -> set[Hashable]:
        """An axis is a number, so it must mean the same in a value as in the whole call."""
        split = set()
        for axis, positions in self._reading.splits:
            if leaves := self._leaves(positions):
                own, dim = self.union(leaves), self.dims[axis]
                if not -len(own) <= axis < len(own) or own[axis] != dim:
                    raise ArgumentError(
                        f"the formula splits axis {axis} of a value with dimensions {own}, but "
                        f"that axis of the call's dimensions {self.dims} is {dim!r}. Transpose or "
                        "reorder the arguments so that the two agree."
                    )
                split.add(dim)
        return split

    def _check_split_labels(self) -> None:
        """A split dimension has several lengths, so it is not aligned, but must not need to be."""
        for dim in self.split:
            first: dict[int, Any] = {}
            for labels in self._indexes(self._dims, dim):
                if not labels.equals(first.setdefault(len(labels), labels)):
                    raise ArgumentError(
                        f"the formula splits {dim!r}, along which the arguments' labels differ. "
                        "Align them first."
                    )

    def _expanded(self, leaf: int) -> Any:
        if leaf not in self._dims:
            return self._values[leaf]
        data, own = self.data_of(self._values[leaf]), self._dims[leaf]
        if own == self.dims:
            return data
        ordered = data.transpose([own.index(dim) for dim in self.dims if dim in own])
        return ordered[(*(slice(None) if dim in own else None for dim in self.dims), ...)]

    def _contracted(self, data: Any, own: Dims) -> Any:
        if own == self.dims and data.ndim == len(own):
            return data
        dims = self.dims[len(self.dims) - data.ndim :]
        kept = [dim for dim in dims if dim in own]
        data = data[(*(slice(None) if dim in own else 0 for dim in dims), ...)]
        return data.transpose([kept.index(dim) for dim in own])

    def _check_not_stretched(self, models: list[Any], extents: dict[Hashable, int]) -> None:
        """An operand without labels may be longer than an axis that has a single label."""
        for model in models:
            for dim, length in zip(self.dims_of(model) or (), model.shape, strict=True):
                is_stretched = length == 1 != extents.get(dim, 1) and dim not in self.split
                if is_stretched and self.labels_of(model, dim) is not None:
                    raise ArgumentError(
                        f"{self._dispatcher.formula.name}: the result has {extents[dim]} entries "
                        f"along {dim!r}, which has one label. Give every argument labels."
                    )

    @property
    def sources(self) -> Any:
        """In the place of each gradient, the labelled argument that it is for, if there is one."""
        return map_leaves(
            lambda position: next((self.originals[n] for n in self._leaves([position])), None),
            self._reading.wanted,
        )

    def _label(self, results: Any) -> Any:
        """The results of the call on `unlabelled`, with their labels."""
        pairs = zip(self.names, self._data, self.originals, strict=True)
        outs = {id(data): original for name, data, original in pairs if name == "out"}
        outputs = iter(self._reading.outputs)

        def result(data: Any) -> Any:
            leaves = self._leaves(next(outputs))
            if id(data) in outs:
                return outs[id(data)]
            extents = dict(zip(self.dims[::-1], data.shape[::-1], strict=False))
            named = self.union(leaves)
            dims = tuple(dim for dim in self.dims if dim in named or extents.get(dim, 1) != 1)
            # Along what it has from an operand without labels, it takes anyone's.
            models = [self._values[n] for n in (leaves if len(dims) == len(named) else self._dims)]
            self._check_not_stretched(models, extents)
            return self.result(self._contracted(data, dims), dims, models)

        def gradient(data: Any, position: Any) -> Any:
            if type(data) is tuple:
                return tuple(map(gradient, data, position))
            if data is None or id(data) in outs or not (leaves := self._leaves([position])):
                return outs.get(id(data), data)
            own = self._contracted(data, self._dims[leaves[0]])
            return self.gradient(own, self._values[leaves[0]], self.originals[leaves[0]])

        is_forward = self._dispatcher.direction is FORWARD
        return (
            map_leaves(result, results) if is_forward else gradient(results, self._reading.wanted)
        )


class LabelledRoute:
    call_type: type[LabelledCall]

    def describe(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Request:
        return dispatcher.describe(*self.prepared(dispatcher, args, kwargs).unlabelled())

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        return self.prepared(dispatcher, args, kwargs).run()

    def prepared(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> LabelledCall:
        with dispatcher.formula.naming_errors():
            return self.call_type(dispatcher, args, kwargs)

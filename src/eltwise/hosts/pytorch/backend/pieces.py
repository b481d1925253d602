"""Recognises `chunk`, `split` and slices that cut an axis into equal pieces."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from eltwise.graph.symbol import Symbol
from eltwise.hosts.pytorch.backend.calls import name_of
from eltwise.hosts.pytorch.backend.examples import example, hint
from eltwise.ops.views import split

_MOST_PARTS = 8


@dataclass(frozen=True)
class Cut:
    """Called on a traced value, it gives one piece, or without a `piece` all of them."""

    axis: int
    parts: int
    piece: int | None = None
    interleaved: bool = False

    def __call__(self, whole: Symbol) -> Symbol | tuple[Symbol, ...]:
        pieces = split(whole, self.parts, interleaved=self.interleaved, axis=self.axis)
        return pieces if self.piece is None else pieces[self.piece]

    def guard(self, node: Node) -> None:
        """Have Dynamo compile again for a dynamic length that the pieces do not divide."""
        bool(example(node.all_input_nodes[0]).shape[self.axis] % self.parts == 0)


def cut_of(node: Node) -> Cut | None:
    """The cut that the node makes of its first argument, at every length that the parts divide."""
    args, kwargs = map_arg((node.args, node.kwargs), example)
    whole: Any = args[0] if args else None
    if not isinstance(whole, torch.Tensor):
        return None
    if node.target is operator.getitem:
        cut = _slice(whole, args[1])
    elif name_of(node) in ("chunk", "split") and isinstance(example(node), tuple | list):
        axis: Any = args[2] if len(args) > 2 else kwargs.get("dim", 0)
        if type(axis) is not int:
            return None
        cut = Cut(axis, len(example(node)))
        size: Any = args[1] if len(args) > 1 else kwargs.get("chunks")
        if not (_is(size, cut.parts) if name_of(node) == "chunk" else _splits(whole, size, cut)):
            return None
    else:
        return None
    is_even = cut and 1 < cut.parts <= _MOST_PARTS and hint(whole.shape[cut.axis]) % cut.parts == 0
    return cut if is_even else None


def _splits(whole: torch.Tensor, sizes: Any, cut: Cut) -> bool:
    each = whole.shape[cut.axis] // cut.parts
    return all(_is(size, each) for size in (sizes if isinstance(sizes, tuple | list) else [sizes]))


def _slice(whole: torch.Tensor, index: Any) -> Cut | None:
    entries = index if isinstance(index, tuple) else (index,)
    if not all(item is Ellipsis or isinstance(item, slice) for item in entries):
        return None
    cutting = [
        place
        for place, item in enumerate(entries)
        if item is not Ellipsis and any(n is not None for n in (item.start, item.stop, item.step))
    ]
    if len(cutting) != 1:
        return None
    (place,) = cutting
    axis = place - len(entries) if any(item is Ellipsis for item in entries[:place]) else place
    length, bounds = whole.shape[axis], entries[place]
    start = 0 if bounds.start is None else bounds.start
    stop = length if bounds.stop is None else bounds.stop
    if bounds.step is not None and not _is(bounds.step, 1):
        is_comb = type(start) is type(bounds.step) is int and 0 <= start < bounds.step
        return Cut(axis, bounds.step, start, True) if is_comb and _is(stop, length) else None
    for parts in range(2, _MOST_PARTS + 1):
        each = length // parts
        for piece in range(parts):
            is_last = piece == parts - 1 and _is(stop, length)
            if _is(start, piece * each) and (is_last or _is(stop, (piece + 1) * each)):
                return Cut(axis, parts, piece)
    return None


def _is(a: Any, b: Any) -> bool:
    """Whether two lengths are equal whatever the dynamic sizes are."""
    return isinstance(a, int | torch.SymInt) and statically_known_true(a == b)

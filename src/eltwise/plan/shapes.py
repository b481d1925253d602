"""The shapes of a formula's outputs, and the views of its arrays that it reads."""

from collections.abc import Mapping
from functools import lru_cache

from eltwise.errors import ArgumentError
from eltwise.graph.node import (
    NewAxes,
    Node,
    Part,
    View,
    array,
    leaves,
    rewrite,
    topological,
    with_args,
)
from eltwise.plan.layout import Layout, Shape, broadcast

_MOST_PIECES = 512  # each split of a split doubles them


def resolve_shapes(
    outputs: tuple[Node, ...], layouts: Mapping[int, Layout], names: Mapping[int, str]
) -> tuple[tuple[Node, ...], list[Shape]]:
    """The outputs on views of the arrays, and the shape that NumPy would give each.

    A piece of a computed value becomes the same computation on pieces of the arrays.
    """

    def view_shape(view: View) -> Shape:
        return layouts[view.slot].piece(view.path).shape

    def describe(item: Node) -> list[str]:
        views = [leaf.attr for leaf in arrays_read(item)]
        return [
            f"`{names[view.slot]}{''.join(map(str, view.path))}` {view_shape(view)}"
            for view in views
        ]

    def shape_of(item: Node) -> Shape:
        shape = broadcast([view_shape(leaf.attr) for leaf in arrays_read(item)])
        if shape is None:
            raise ArgumentError(
                f"the shapes of {' and '.join(describe(item))} do not broadcast. Counted from the "
                "last, each axis must match or be 1; add axes with None, as in bias[:, None]."
            )
        return shape

    def viewed(value: Node, step: Part | NewAxes) -> Node:
        def on_view(item: Node, args: tuple[Node, ...]) -> Node:
            if item.op != "array":
                return with_args(item, args)
            shape = view_shape(item.attr)
            if isinstance(step, Part) and (len(shape) < -step.axis or shape[step.axis] == 1):
                return item  # stretched along the axis, and so the same in every piece
            return array(View(item.attr.slot, (*item.attr.path, step)), item.dtype)

        return rewrite([value], on_view)[0]

    def resolve(item: Node, args: tuple[Node, ...]) -> Node:
        if item.op == "per_channel":
            own, rank = len(shape_of(args[0])), len(shape_of(args[1]))
            return viewed(args[0], NewAxes(rank - 2)) if own == 1 and rank > 2 else args[0]
        if item.op != "part":
            return with_args(item, args)
        shape, part = shape_of(args[0]), item.attr
        if not -len(shape) <= part.axis < len(shape) or shape[part.axis] % part.parts:
            raise ArgumentError(
                f"{' with '.join(describe(args[0])) or 'a number'} cannot be split into "
                f"{part.parts} pieces: it needs an axis {part.axis} whose length is a multiple of "
                f"{part.parts}."
            )
        if len(arrays_read(args[0])) > _MOST_PIECES:
            raise ArgumentError(
                f"it splits a value that reads over {_MOST_PIECES} pieces. Divide the formula."
            )
        return viewed(args[0], part._replace(axis=part.axis % len(shape) - len(shape)))

    resolved = rewrite(outputs, resolve) if _has_views(outputs) else outputs
    return resolved, [shape_of(output) for output in resolved]


@lru_cache(maxsize=256)
def _has_views(roots: tuple[Node, ...]) -> bool:
    return any(item.op in ("part", "per_channel") for item in topological(roots))


@lru_cache(maxsize=1024)
def arrays_read(*roots: Node) -> list[Node]:
    return leaves(roots, "array")

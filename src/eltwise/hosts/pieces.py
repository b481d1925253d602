"""The pieces that `ew.split` makes, for a library that has NumPy's indexing and functions."""

from collections.abc import Sequence
from typing import Any

from eltwise.graph.node import Part


def index_of(part: Part, extent: int) -> tuple[Any, ...]:
    """What takes a piece out of an array that has this extent along the part's axis."""
    size = extent // part.parts
    adjacent = slice(part.piece * size, (part.piece + 1) * size)
    own = slice(part.piece, None, part.parts) if part.interleaved else adjacent
    return (..., own, *[slice(None)] * (-1 - part.axis))


def joined(library: Any, pieces: Sequence[Any], part: Part) -> Any:
    """The array of which these are all the pieces."""
    if not part.interleaved:
        return library.concatenate(pieces, part.axis)
    shape = list(pieces[0].shape)
    shape[part.axis] *= part.parts
    return library.stack(pieces, part.axis).reshape(shape)

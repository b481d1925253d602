"""Lists, scalars, masked arrays and other subclasses, as plain NumPy arrays and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eltwise.arrays.ndarray import NUMPY, Array, as_plain, is_masked
from eltwise.calls.call import Call
from eltwise.calls.formula import map_leaves
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.plan.shapes import arrays_read


class Conversion:
    """Makes a call's arguments plain, and gives its results the kind of those arguments."""

    def __init__(self) -> None:
        self.has_arrays = False
        self.has_scalars = False  # NumPy's, which have a type
        self._originals: dict[int, tuple[Any, Any]] = {}  # by the id of the plain array
        self._inputs: list[Any] = []

    def plain(self, name: str, value: Any) -> Any:
        if name == "out" and not isinstance(value, np.ndarray | None):
            raise ArgumentTypeError(
                f"`out` is a {type(value).__name__}. Pass a NumPy array to write into."
            )
        if name == "dtype":
            return value
        is_factor = name == "accumulate" and isinstance(value, np.number)
        new = float(value) if is_factor else as_plain(value, name)
        self.has_arrays |= isinstance(new, np.ndarray) and not isinstance(value, np.generic)
        self.has_scalars |= isinstance(new, np.ndarray) and isinstance(value, np.generic)
        if isinstance(value, np.ndarray) and new is not value:
            self._originals[id(new)] = new, value
            self._inputs += [value] if name != "out" else []
        return new

    @property
    def has_subclasses(self) -> bool:
        return bool(self._originals)

    @property
    def has_masks(self) -> bool:
        return any(map(is_masked, self._inputs))

    def original(self, plain: object) -> Any:
        return self._originals.get(id(plain), (None, plain))[1]

    def mask_of(self, plain: object) -> Array | None:
        original = self.original(plain)
        return np.ma.getmaskarray(original) if is_masked(original) else None

    def output_masks(self, call: Call, operands: Sequence[Any]) -> list[Array]:
        """For each output, the elements that depend on a masked one."""
        masks = [np.zeros(shape, bool) for shape in call.shapes]
        for output, total in zip(call.outputs, masks, strict=True):
            for leaf in arrays_read(output):
                position = call.operands[leaf.attr.slot].position
                mask = None if position is None else self.mask_of(operands[position])
                if mask is not None:
                    mask = mask.copy()
                    view = NUMPY.layout(mask, "mask").piece(leaf.attr.path)
                    total |= np.ndarray(view.shape, bool, mask, view.offset, view.strides)
        return masks

    def check_can_hold_masks(self, out: Any) -> None:
        def check(plain: object) -> None:
            if plain is not None and not is_masked(self.original(plain)):
                raise ArgumentError(
                    "an input is masked but `out` cannot hold a mask. Pass a masked array."
                )

        map_leaves(check, out)

    def restored(self, result: Array, mask: Array | None, like: Any = None) -> Any:
        """A result as the caller's `out`, or else as the subclass of `like` or of the inputs."""
        if id(result) in self._originals:
            out = self.original(result)
            if is_masked(out):
                out.mask = False if mask is None else mask
            return out
        models = self._inputs if like is None else [self.original(like)]
        if mask is not None:
            fills = (
                m.fill_value for m in models if is_masked(m) and m.ndim and m.dtype == result.dtype
            )
            return np.ma.MaskedArray(result, mask.copy(), fill_value=next(fills, None))
        wrap = getattr(models[0], "__array_wrap__", None) if models else None
        return wrap(result, None, False) if wrap and type(models[0]) is not np.ndarray else result

"""pandas' Series and DataFrame. Importing this registers them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from copy import deepcopy
from functools import reduce
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from eltwise import registry
from eltwise.arrays.ndarray import as_plain, is_masked
from eltwise.calls.dispatch import FORWARD, Args, Dispatcher, Kwargs
from eltwise.calls.formula import leaves_of
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.hosts.composition import refuse_out
from eltwise.hosts.labelled import Dims, LabelledCall, LabelledRoute

_AXES: Dims = ("index", "columns")


def _column_types(value: Any) -> list[Any]:
    return [value.dtype] if isinstance(value, pd.Series) else list(set(value.dtypes.to_numpy()))


def _is_nullable(value: Any) -> bool:
    return not all(isinstance(dtype, np.dtype) for dtype in _column_types(value))


def _has_axes(value: Any) -> bool:
    return isinstance(value, pd.DataFrame | pd.Series | np.ndarray) and value.ndim > 0


class _PandasCall(LabelledCall):
    def __init__(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> None:
        refuse_out(dispatcher, args, kwargs, "pandas shares memory between its objects")
        super().__init__(dispatcher, args, kwargs)
        for name, value in zip(self.names, self.originals, strict=True):
            if name != "dtype" and self.dims_of(value) is None:
                as_plain(value, name)  # which refuses arrays whose results pandas could not hold

    def run(self) -> Any:
        """One call for each type of column, so that none changes how another is compared."""
        groups = self._column_groups()
        if len(groups) < 2:
            return super().run()
        found = [self._on_columns(places) for places in groups]
        order = np.argsort(np.concatenate(groups))

        def gathered(index: int, parts: tuple[Any, ...]) -> Any:
            if not all(isinstance(part, pd.DataFrame) for part in parts):  # it reads no frame
                return leaves_of(LabelledCall.run(self))[index]
            return pd.concat(parts, axis=1).iloc[:, order]

        results = tuple(starmap(gathered, enumerate(zip(*map(leaves_of, found), strict=True))))
        return results if type(found[0]) is tuple else results[0]

    def _column_groups(self) -> list[list[int]]:
        frames = [value for value in self._values if isinstance(value, pd.DataFrame)]
        is_mixed = any(len(_column_types(frame)) > 1 for frame in frames)
        if not is_mixed or self._dispatcher.direction is not FORWARD or "columns" in self.split:
            return []
        if {x.shape[-1] for x in self._values if _has_axes(x)} - {1, frames[0].shape[1]}:
            return []  # the whole call will complain
        groups = defaultdict(list)
        for place, types in enumerate(zip(*(frame.dtypes for frame in frames), strict=True)):
            groups[types].append(place)
        return list(groups.values())

    def _on_columns(self, places: list[int]) -> Any:
        own = (
            x.take(places, axis=x.ndim - 1) if _has_axes(x) and x.shape[-1] > 1 else x
            for x in self._values
        )
        return _PandasCall(self._dispatcher, *self._replaced(own)).run()

    def dims_of(self, value: Any) -> Dims | None:
        """As in pandas' arithmetic, a Series goes along the columns of a DataFrame."""
        if isinstance(value, pd.Series):
            has_frame = any(isinstance(other, pd.DataFrame) for other in self.originals)
            return _AXES[1:] if has_frame else _AXES[:1]
        return _AXES if isinstance(value, pd.DataFrame) else None

    def union(self, leaves: Iterable[int]) -> Dims:
        return tuple(sorted(super().union(leaves), key=_AXES.index))

    def dtype_of(self, value: Any) -> Any:
        """The one type that holds every column, or else that of a column which is no number."""
        types = [getattr(dtype, "numpy_dtype", dtype) for dtype in _column_types(value)]
        others = [t for t in types if not isinstance(t, np.dtype) or t.kind not in "biuf"]
        return others[0] if others else np.result_type(*types or [float])

    def data_of(self, value: Any) -> Any:
        dtype = self.dtype_of(value)
        if not _is_nullable(value):
            return value.to_numpy(dtype)
        missing = value.isna().to_numpy(bool)
        return np.ma.MaskedArray(value.to_numpy(dtype, na_value=dtype.type(0)), missing)

    def taken(self, value: Any, dim: Hashable, places: Any) -> Any:
        return value.take(places, axis=self._axis(value, dim))

    def labels_of(self, value: Any, dim: Hashable) -> Any:
        return dict(zip(self.dims_of(value) or (), value.axes, strict=True)).get(dim)

    def align(self, values: list[Any]) -> list[Any]:
        for dim in [dim for dim in self.dims if dim not in self.split]:
            indexes = [self.labels_of(value, dim) for value in values]
            first, *others = [index for index in indexes if index is not None]
            if not all(map(first.equals, others)):
                union = reduce(_outer_join, others, first)
                values = [
                    value if index is None else _reindexed(value, union, self._axis(value, dim))
                    for value, index in zip(values, indexes, strict=True)
                ]
        return values

    def _axis(self, value: Any, dim: Hashable) -> int:
        return (self.dims_of(value) or ()).index(dim)

    def result(self, data: Any, dims: Dims, models: list[Any]) -> Any:
        if not dims:
            return data[()]
        if is_masked(data) and not any(map(_is_nullable, models)) and not data.mask.any():
            data = data.data  # only another result reads what is nullable
        axes = []
        for dim, length in zip(dims, data.shape, strict=True):
            found = (self.labels_of(model, dim) for model in models)
            fitting = (
                x for x in found if x is not None and (len(x) == length or dim not in self.split)
            )
            axes.append(next(fitting, pd.RangeIndex(length)))
        names = {model.name for model in models if isinstance(model, pd.Series)}
        result = _labelled(data, axes, names.pop() if len(names) == 1 else None)
        for model in models:  # as in pandas' arithmetic, the last that has any
            result.attrs = deepcopy(model.attrs) or result.attrs
        return result

    def gradient(self, data: Any, aligned: Any, original: Any) -> Any:
        name = original.name if isinstance(original, pd.Series) else None
        found = _labelled(data, aligned.axes, name)
        found = found if aligned is original else found.reindex_like(original)
        if len(_column_types(original)) == 1:
            return found
        for place, dtype in enumerate(original.dtypes):  # by place, since labels may repeat
            if dtype.kind == "f":
                found.isetitem(place, found.iloc[:, place].astype(dtype))
        return found


def _outer_join(a: Any, b: Any) -> Any:
    has_other_levels = max(a.nlevels, b.nlevels) > 1 and a.names != b.names
    if has_other_levels or not (a.is_unique and b.is_unique):
        raise ArgumentError(
            "the arguments' labels differ, and repeat or have different levels. Align them first, "
            "with their align method."
        )
    return a if a.equals(b) else a.join(b, how="outer")


def _reindexed(value: Any, labels: Any, axis: int) -> Any:
    """Booleans that miss a label become nullable, where pandas would make objects of them."""
    found = value.reindex(labels, axis=axis)
    if object not in _column_types(found):
        return found
    if isinstance(found, pd.Series):
        return found.astype("boolean")
    return found.astype(dict.fromkeys(found.columns[found.dtypes == np.dtype(object)], "boolean"))


def _labelled(data: Any, axes: list[Any], name: Hashable) -> Any:
    if len(axes) == 1:
        return pd.Series(
            _nullable(data) if is_masked(data) else data, axes[0], name=name, copy=False
        )
    if not is_masked(data):
        return pd.DataFrame(data, axes[0], axes[1], copy=False)
    columns = {place: _nullable(data[:, place]) for place in range(data.shape[1])}
    return pd.DataFrame(columns, axes[0], copy=False).set_axis(axes[1], axis=1)


def _nullable(masked: Any) -> Any:
    if masked.dtype.itemsize == 2:
        raise ArgumentTypeError(f"pandas has no nullable {masked.dtype}. Choose another `dtype`.")
    array = pd.array(masked.data)  # which has pandas' own rule for whether a NaN is NA
    array[np.ma.getmaskarray(masked)] = pd.NA
    return array


class _PandasRoute(LabelledRoute):
    call_type = _PandasCall


registry.ROUTES.append(((pd.Series, pd.DataFrame), _PandasRoute()))

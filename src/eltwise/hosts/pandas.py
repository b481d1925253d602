"""pandas' Series and DataFrame. Importing this registers them."""

from collections.abc import Hashable, Iterable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from eltwise import registry
from eltwise.arrays.ndarray import as_plain, is_masked
from eltwise.calls.dispatch import Args, Dispatcher, Kwargs
from eltwise.errors import ArgumentError
from eltwise.hosts.composition import refuse_out
from eltwise.hosts.labelled import Dims, LabelledCall, LabelledRoute

_AXES: Dims = ("index", "columns")


def _column_types(value: Any) -> list[Any]:
    return [value.dtype] if isinstance(value, pd.Series) else list(set(value.dtypes.to_numpy()))


class _PandasCall(LabelledCall):
    def __init__(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> None:
        refuse_out(dispatcher, args, kwargs, "pandas shares memory between its objects")
        super().__init__(dispatcher, args, kwargs)
        for name, value in zip(self.names, self.originals, strict=True):
            if name != "dtype" and self.dims_of(value) is None:
                as_plain(value, name)  # which refuses arrays whose results pandas could not hold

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
        if all(isinstance(own, np.dtype) for own in _column_types(value)):
            return value.to_numpy(dtype)
        missing = value.isna().to_numpy(bool)
        return np.ma.MaskedArray(value.to_numpy(dtype, na_value=dtype.type(0)), missing)

    def labels_of(self, value: Any, dim: Hashable) -> Any:
        return dict(zip(self.dims_of(value) or (), value.axes, strict=True)).get(dim)

    def align(self, values: list[Any]) -> list[Any]:
        for dim in [dim for dim in self.dims if dim not in self.split]:
            indexes = [self.labels_of(value, dim) for value in values]
            first, *others = [index for index in indexes if index is not None]
            if not all(map(first.equals, others)):
                union = reduce(_outer_join, others, first)
                values = [
                    value if index is None else value.reindex(union, axis=self._axis(value, dim))
                    for value, index in zip(values, indexes, strict=True)
                ]
        return values

    def _axis(self, value: Any, dim: Hashable) -> int:
        return (self.dims_of(value) or ()).index(dim)

    def result(self, data: Any, dims: Dims, models: list[Any]) -> Any:
        if not dims:
            return data[()]
        axes = []
        for dim, length in zip(dims, data.shape, strict=True):
            found = (self.labels_of(model, dim) for model in models)
            fitting = (
                x for x in found if x is not None and (len(x) == length or dim not in self.split)
            )
            axes.append(next(fitting, pd.RangeIndex(length)))
        names = {model.name for model in models if isinstance(model, pd.Series)}
        return _labelled(data, axes, names.pop() if len(names) == 1 else None)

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
    kind = pd.arrays.BooleanArray if masked.dtype == bool else pd.arrays.FloatingArray
    return kind(masked.data, np.ma.getmaskarray(masked))


class _PandasRoute(LabelledRoute):
    call_type = _PandasCall


registry.ROUTES.append(((pd.Series, pd.DataFrame), _PandasRoute()))

"""xarray's DataArray, Dataset and Variable. Importing this registers them."""

# mypy: allow-untyped-calls

import operator
from collections.abc import Hashable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from eltwise import registry
from eltwise.calls.call import Request
from eltwise.calls.dispatch import FORWARD, Args, Dispatcher, Kwargs
from eltwise.calls.formula import leaves_of, map_leaves
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.hosts.composition import refuse_out
from eltwise.hosts.labelled import Dims, LabelledCall, LabelledRoute


class _XarrayCall(LabelledCall):
    def dims_of(self, value: Any) -> Dims | None:
        if isinstance(value, pd.Series | pd.DataFrame):
            raise ArgumentTypeError(
                f"a pandas {type(value).__name__} cannot be aligned with xarray's arrays. Convert "
                "it with xarray.DataArray."
            )
        return value.dims if isinstance(value, xr.DataArray | xr.Variable) else None

    def dtype_of(self, value: Any) -> Any:
        return value.dtype

    def data_of(self, value: Any) -> Any:
        data = value.data
        is_out = any(value is out for out in self._outs)
        if is_out and isinstance(data, np.ndarray) and data is not value.data:
            raise ArgumentError("`out` is not an array in memory. If it is in a file, call load().")
        return data

    @property
    def _outs(self) -> list[Any]:
        pairs = zip(self.names, self.originals, strict=True)
        return [value for name, value in pairs if name == "out" and value is not None]

    def taken(self, value: Any, dim: Hashable, places: Any) -> Any:
        return value.isel({dim: places})

    def labels_of(self, value: Any, dim: Hashable) -> Any:
        return value.indexes.get(dim) if isinstance(value, xr.DataArray) else None

    def align(self, values: list[Any]) -> list[Any]:
        arrays = [x if isinstance(x, xr.DataArray) else xr.DataArray(x) for x in values]
        if (
            not xr.get_options()["arithmetic_broadcast"]
            and len({x.dims for x in arrays if x.dims}) > 1
        ):
            raise ArgumentError("the dimensions differ, and xarray's arithmetic_broadcast is off.")
        # What is written in place must keep its labels.
        join: Any = "exact" if self._outs else xr.get_options()["arithmetic_join"]
        try:
            aligned = xr.align(*arrays, join=join, copy=False, exclude=self.split)
        except ValueError as error:
            note = " With `out`, all labels must agree." if self._outs else ""
            raise ArgumentError(f"the arguments do not align: {error}.{note}") from None
        pairs = zip(values, aligned, strict=True)
        return [old if self._outs or isinstance(old, xr.Variable) else new for old, new in pairs]

    def result(self, data: Any, dims: Dims, models: list[Any]) -> Any:
        if not any(isinstance(value, xr.DataArray) for value in self.originals):
            return xr.Variable(dims, data, _shared_attrs(models))
        arrays = [model for model in models if isinstance(model, xr.DataArray)]
        sizes = dict(zip(dims, data.shape, strict=True))
        coords = [self._coords_that_fit(array, sizes) for array in arrays]
        names = {array.name for array in arrays}
        merged = reduce(lambda a, b: a.merge(b).coords, coords) if coords else None
        name = names.pop() if len(names) == 1 else None
        return _array(data, merged, dims, name, _shared_attrs(models))

    def _coords_that_fit(self, array: xr.DataArray, sizes: Mapping[Hashable, int]) -> Any:
        lost = {
            dim
            for dim, size in array.sizes.items()
            if dim not in sizes or (dim in self.split and size != sizes[dim])
        }
        if not lost:
            return array.coords
        return array.drop_vars([k for k, v in array.coords.items() if lost & {*v.dims}]).coords

    def gradient(self, data: Any, aligned: Any, original: Any) -> Any:
        if isinstance(original, xr.Variable):
            return xr.Variable(original.dims, data)
        indexes = original.xindexes
        if aligned is not original and not all(
            aligned.xindexes[k].equals(indexes[k]) for k in indexes
        ):
            found = xr.DataArray(data, aligned.coords, aligned.dims)
            whole = found.reindex_like(original, copy=False, fill_value=0)
            data = whole.data.astype(data.dtype, copy=False)  # int64 if no label was shared
        return _array(data, original.coords, original.dims, original.name)


def _array(data: Any, coords: Any, dims: Dims, name: Hashable, attrs: Any = None) -> xr.DataArray:
    array = xr.DataArray(data, coords, dims, attrs=attrs)
    array.name = name  # for None, the constructor would take that of a Dask array
    return array


def _shared_attrs(models: list[Any]) -> dict[Any, Any]:
    """As in xarray's arithmetic: those on which no two operands disagree."""
    if xr.get_options()["keep_attrs"] is False:
        return {}
    described = [model.attrs for model in models if model.attrs]
    if len(described) < 2:
        return dict(*described)
    return xr.merge(
        [xr.Dataset(attrs=own) for own in described], combine_attrs="drop_conflicts"
    ).attrs


class _XarrayRoute(LabelledRoute):
    """A call on Datasets is one call for each of their variables."""

    call_type = _XarrayCall

    def describe(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Request:
        if _datasets(args, kwargs):
            raise ArgumentTypeError("a Dataset makes a call for each variable. Pass one of those.")
        return super().describe(dispatcher, args, kwargs)

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        if not (datasets := _datasets(args, kwargs)):
            return super().call(dispatcher, key, args, kwargs)
        with dispatcher.formula.naming_errors():
            refuse_out(dispatcher, args, kwargs, "a Dataset makes a call for each variable")
            names = _variables(datasets)
        results, owners = {}, {}
        for name in names:
            members = {id(dataset): dataset[name] for dataset in datasets}
            own = dispatcher.each_leaf(lambda _, x: members.get(id(x), x), args, kwargs)  # noqa: B023
            call = self.prepared(dispatcher, *own)
            results[name] = call.run()
            if dispatcher.direction is not FORWARD:
                owner = {id(members[id(dataset)]): dataset for dataset in datasets}
                owners[name] = map_leaves(lambda x: owner.get(id(x)), call.sources)  # noqa: B023
        if dispatcher.direction is FORWARD:
            return _gathered(results, datasets)
        return _gathered_gradients(results, owners)


def _datasets(args: Args, kwargs: Kwargs) -> list[xr.Dataset]:
    return [value for value in leaves_of((args, kwargs)) if isinstance(value, xr.Dataset)]


def _variables(datasets: list[xr.Dataset]) -> list[Hashable]:
    names = list(datasets[0].data_vars)
    if not names:
        raise ArgumentError("the Dataset has no data variables.")
    for other in datasets[1:]:
        if set(other.data_vars) != set(names):
            raise ArgumentError(
                f"one Dataset has the variables {names}, and another {list(other.data_vars)}. "
                "Select the same ones from both."
            )
    return names


def _gathered(results: Mapping[Hashable, Any], models: list[xr.Dataset]) -> Any:
    first = next(iter(results.values()))
    if type(first) is tuple:
        return tuple(_gathered(_entry(results, n), models) for n in range(len(first)))
    dataset = xr.Dataset(results, attrs=_shared_attrs(models))
    for model in models:  # its coordinates along dimensions that no variable has
        used = {*dataset.dims, *(dim for array in model.data_vars.values() for dim in array.dims)}
        lost = [
            name for name, item in model.variables.items() if not item.dims or used & {*item.dims}
        ]
        dataset = dataset.assign_coords(model.drop_vars(lost).coords)
    return dataset


def _gathered_gradients(results: Mapping[Hashable, Any], owners: Mapping[Hashable, Any]) -> Any:
    """A Dataset's gradient is a Dataset. That of what its variables share is the sum of theirs."""
    results = {name: result for name, result in results.items() if result is not None}
    if not results:
        return None
    name, first = next(iter(results.items()))
    if type(first) is tuple:
        owners = {name: owners[name] for name in results}
        entries = range(len(first))
        return tuple(_gathered_gradients(_entry(results, n), _entry(owners, n)) for n in entries)
    if owners[name] is None:
        return reduce(operator.add, results.values())
    return xr.Dataset(results, owners[name].coords)


def _entry(tuples: Mapping[Hashable, Any], index: int) -> dict[Hashable, Any]:
    return {name: entries[index] for name, entries in tuples.items()}


registry.ROUTES.append(((xr.DataArray, xr.Dataset, xr.Variable), _XarrayRoute()))

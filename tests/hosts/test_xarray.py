import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.testing import assert_allclose, assert_identical

import eltwise as ew
from tests.helpers import normal

product = ew.fuse(lambda a, b: a * b)
SIZES = {"time": 4, "lat": 3, "lon": 6}


def labelled(rng, *dims, **kwargs):
    coords = {dim: 10 * np.arange(SIZES[dim]) for dim in dims}
    return xr.DataArray(normal(rng, *map(SIZES.get, dims), dtype=float), coords, dims, **kwargs)


def random_operand(rng):
    """Some dimensions in some order, each with most of its labels, shuffled."""
    array = labelled(rng, *rng.permutation([*SIZES])[: rng.integers(4)].tolist())
    kept = {d: rng.permutation(n)[rng.integers(2) :] for d, n in array.sizes.items()}
    return array.isel(kept)


@pytest.mark.parametrize("seed", range(24))
def test_random_dimensions_and_labels_against_the_arithmetic_of_xarray(seed):
    rng = np.random.default_rng(seed)
    a, b = random_operand(rng), random_operand(rng)
    own = a.chunk(2) if seed % 3 == 0 and a.ndim else a
    y = product(own, b)
    assert (y.chunks is None) == (own.chunks is None)
    assert_identical(y, a * b)

    g = (a * b).copy(data=normal(rng, *y.shape, dtype=float)).T
    found = product.backward(own, b, grad=g)
    for actual, argument, other in zip(found, (a, b), (b, a), strict=True):
        total = (g * other).sum([dim for dim in g.dims if dim not in argument.dims])
        assert (actual.chunks is None) == (own.chunks is None) or not actual.ndim
        assert_allclose(
            actual, total.reindex_like(argument, fill_value=0).transpose(*argument.dims)
        )


def test_coordinates_names_and_attributes(rng):
    a = labelled(rng, "time", "lat", name="t", attrs={"source": "x", "units": "K"})
    a = a.assign_coords(season=("time", list("abcd")), run=1, level=2)
    b = labelled(rng, "lat", name="t", attrs={"units": "m"}).assign_coords(run=1, level=3)
    a.encoding["scale_factor"] = 0.5
    assert_identical(product(a, b), a * b)
    assert_identical(ew.abs(a), abs(a))
    assert not ew.abs(a).encoding  # which would round the new values on saving
    with xr.set_options(keep_attrs=False, arithmetic_join="outer"):
        assert_identical(product(a, b[1:]), a * b[1:])
    stacked = a.stack(cell=("time", "lat"))
    assert_identical(product(stacked, stacked[::-1]), stacked * stacked[::-1])
    assert_identical(product(a.variable, b.variable), a.variable * b.variable)


def test_each_result_has_the_dimensions_that_it_reads(rng):
    a, b = labelled(rng, "time", "lat"), labelled(rng, "lon")
    op = ew.fuse(lambda a, b, c: (a * b, -b, c + 1))
    both, second, number = op(a, b, 2.0)
    assert_identical(both, a * b)
    assert_identical(second, -b)
    assert_identical(number, xr.DataArray(3.0))
    _, db, dc = op.backward(a, b, 2.0, grad=(None, second, 1.0), wrt=("a", "b", "c"))
    assert_identical(db, b)
    assert dc == 1


def test_operands_without_labels_go_by_position(rng):
    a, row = labelled(rng, "time", "lat"), normal(rng, 3, dtype=float)
    assert_identical(product(row.tolist(), a), a * row)
    assert_identical(ew.fuse(lambda a, b: (a, -b))(a, row)[1], xr.DataArray(-row, {"lat": a.lat}))
    _, drow = product.backward(a, row, grad=1.0)
    np.testing.assert_allclose(drow, a.sum("time"))
    assert type(drow) is np.ndarray
    assert ew.exp(a, dtype=np.float32).dtype == np.float32


def test_a_weight_goes_by_its_name_and_the_output_can_stand_for_the_input(rng):
    x, weight = labelled(rng, "time", "lat", "lon"), labelled(rng, "lon")
    assert_identical(ew.prelu(x, weight), x.where(x > 0, x * weight))
    y = ew.tanh(x)
    assert_allclose(ew.tanh.backward(grad=x.T, output=y)[0], x * (1 - y * y))


def test_a_split_dimension_loses_its_labels(rng):
    x = labelled(rng, "time", "lon")
    scale = xr.DataArray([1.0, 2, 3], {"lon": list("abc")})
    y = ew.swiglu(x)
    assert_identical(y, xr.DataArray(ew.swiglu(x.data), {"time": x.time}, x.dims))
    op = ew.fuse(lambda x, scale: ew.swiglu(x) * scale)
    assert_identical(op(x, scale), y * scale)
    dx, _ = op.backward(x, scale, grad=y.T)
    assert_identical(dx, x.copy(data=op.backward(x.data, scale.data, grad=y.data)[0]))
    with pytest.raises(ew.ArgumentError, match="labels differ"):
        ew.fuse(lambda a, b: ew.swiglu(a + b))(x, x[:, ::-1])
    with pytest.raises(ew.ArgumentError, match="Transpose"):
        ew.fuse(lambda scale, x: ew.swiglu(x) * scale)(scale, x)


def test_datasets(rng):
    fields = {"u": labelled(rng, "time", "lat"), "v": labelled(rng, "lat"), "n": ("lat", [1, 2, 3])}
    ds, weight = xr.Dataset(fields, {"depth": [5]}, {"title": "winds"}), labelled(rng, "lat")
    assert_identical(product(ds, weight), ds * weight)
    assert_identical(ew.fuse(lambda a, b: (a, a * b))(ds * 1.0, ds)[1], ds * 1.0 * ds)
    dds, dweight = product.backward(ds, weight, grad=xr.ones_like(ds))
    assert_identical(dds, (xr.ones_like(ds) * weight).drop_vars("n").drop_attrs())
    assert_allclose(dweight, ds.u.sum("time") + ds.v + ds.n)
    with pytest.raises(ew.ArgumentError, match="same ones"):
        product(ds, ds[["u"]])


def test_arrays_of_other_libraries_inside(rng):
    a, b = labelled(rng, "time", "lat").astype("f"), labelled(rng, "lat", "time").astype("f")
    for convert, kind in ((jnp.asarray, jax.Array), (da.from_array, da.Array)):
        y = product(a.copy(data=convert(a.data)), b)
        assert isinstance(y.data, kind)
        assert_identical(y.as_numpy(), a * b)
    assert isinstance(product(a, da.ones(3)).data, da.Array)


def test_out(rng):
    a, b = labelled(rng, "time", "lat"), labelled(rng, "lat")
    out, total = xr.zeros_like(a.T), xr.ones_like(b)
    assert product(a, b, out=out) is out
    assert_identical(out, (a * b).T)
    assert product.backward(a, b, grad=1.0, wrt="b", out=total, accumulate=1.0)[0] is total
    assert_allclose(total, 1 + a.sum("time"))
    with pytest.raises(ew.ArgumentError, match="labels must agree"):
        product(a, b, out=out[::-1])
    with pytest.raises(ew.ArgumentError, match="computed later"):
        product(a, b, out=out.chunk())


def test_out_is_refused_where_the_writing_would_be_lost(tmp_path, rng):
    a = labelled(rng, "time")
    a.to_netcdf(tmp_path / "a.nc", engine="scipy")
    with xr.open_dataarray(tmp_path / "a.nc", cache=False) as on_disk:
        assert_identical(ew.abs(on_disk), abs(a))
        with pytest.raises(ew.ArgumentError, match="load"):
            ew.abs(a, out=on_disk)


def test_mistakes(rng):
    a = labelled(rng, "time")
    with pytest.raises(ew.ArgumentError, match="exp: `grad` has the dimension 'lat'"):
        ew.exp.backward(a, grad=labelled(rng, "lat"))
    with pytest.raises(ew.ArgumentError, match="do not align"):
        product(xr.DataArray([1.0], dims="x"), xr.DataArray([1.0, 2], dims="x"))
    with pytest.raises(ew.ArgumentError, match="axes without names"):
        product(a, np.ones((2, 4)))
    with pytest.raises(ew.ArgumentTypeError, match="pandas Series"):
        product(a, pd.Series(a.data))
    with pytest.raises(ew.ArgumentTypeError, match="`a` has type <U1"):
        product(xr.DataArray(["x"]), 1)
    with pytest.raises(ew.ArgumentTypeError, match="`dtype` is"):
        ew.exp(a.chunk(), dtype=[1])
    assert "kernel on cpu" in ew.exp.explain(a)


def test_a_datasets_unused_coordinates_bring_no_others_back(rng):
    dataset = xr.Dataset({"a": labelled(rng, "lat")}, {"band": [1, 2], "run": 1})
    for other in (labelled(rng, "lat").assign_coords(run=2), xr.DataArray([3.0], {"band": [2]})):
        assert_identical(product(dataset, other), dataset * other)


@pytest.mark.filterwarnings("ignore:Duplicate dimension")
def test_what_xarray_could_not_label_or_would_not_broadcast(rng):
    a = labelled(rng, "time", "lat")
    with pytest.raises(ew.ArgumentError, match="repeats a dimension"):
        ew.exp(xr.DataArray(np.ones((2, 2)), dims=("i", "i")))
    with pytest.raises(ew.ArgumentError, match="4 entries along 'time'"):
        product(a[:1], a.values)
    with xr.set_options(arithmetic_broadcast=False):
        assert_identical(product(a, a), a * a)
        with pytest.raises(ew.ArgumentError, match="arithmetic_broadcast"):
            product(a, a[0])


@pytest.mark.parametrize("join", ["inner", "outer"])
@pytest.mark.parametrize("bare", [np.array, lambda x: xr.DataArray(x, dims="lat")])
def test_the_order_of_a_grad_does_not_move_what_goes_by_position(bare, join):
    x, scale = xr.DataArray([1.0, 2, 3], {"lat": [20, 0, 10]}), bare([1.0, 10, 100])
    with xr.set_options(arithmetic_join=join):
        dx, dscale = product.backward(x, scale, grad=x.sortby("lat"))
        assert_identical(dx, x * scale)
        assert np.asarray(dscale).tolist() == [1, 4, 9]
        with pytest.raises(ew.ArgumentError, match=r"`grad` lacks .* 'lat'.*`b` goes by position"):
            product.backward(x, scale, grad=x.assign_coords(lat=[0, 10, 30]))


def test_a_gradient_keeps_its_type_where_no_label_is_shared():
    x = xr.DataArray(np.float32([1, 2]), {"lat": [0, 1]})
    for own in (x, x.chunk(1)):
        dx, _ = product.backward(own, x.assign_coords(lat=[5, 6]), grad=1.0)
        assert (dx.dtype, dx.values.tolist()) == (np.float32, [0, 0])

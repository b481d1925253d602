import dask.array as da
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import eltwise as ew
from tests.helpers import normal

product = ew.fuse(lambda a, b: a * b)


@pytest.fixture
def frame(rng):
    days = pd.date_range("2020-01-01", periods=5, name="day")
    return pd.DataFrame(normal(rng, 5, 4), days, pd.Index(list("dcba"), name="site"))


def test_labels_and_names_are_kept(frame):
    assert_frame_equal(ew.abs(frame), abs(frame))
    assert_frame_equal(ew.greater(frame, 0), frame > 0)
    assert_series_equal(product(frame.a, frame.a), frame.a * frame.a)
    assert_series_equal(product(frame.a, frame.b.to_numpy()), frame.a * frame.b.to_numpy())
    repeated = pd.Series([1.0, -2], ["x", "x"])
    assert_series_equal(product(repeated, repeated), repeated * repeated)
    assert ew.exp(frame, dtype=np.float64).dtypes.eq(np.float64).all()
    assert ew.exp(frame[:0]).shape == (0, 4)


def test_operands_align_as_in_the_arithmetic_of_pandas(frame):
    for a, b in [
        (frame.a[1:], frame.b[::-1]),
        (frame, frame.iloc[::-2, 1:]),
        (frame, frame.iloc[0, ::-1]),
        (frame.iloc[0, 1:], frame),
    ]:
        check = assert_frame_equal if (a * b).ndim == 2 else assert_series_equal
        check(product(a, b), a * b, check_freq=False)


def test_gradients_have_their_arguments_labels(frame):
    row = frame.iloc[0, ::-1]
    dframe, drow = product.backward(frame, row, grad=frame[::-1])
    assert_frame_equal(dframe, (frame * row)[frame.columns])
    assert_series_equal(drow, (frame * frame).sum()[row.index].rename(row.name))
    y = ew.tanh(frame.a)
    assert_series_equal(ew.tanh.backward(grad=1.0, output=y)[0], 1 - y * y)
    assert product.backward(frame, 2.0, grad=1.0, wrt="b")[0] == pytest.approx(frame.sum(axis=None))


def test_each_column_is_computed_and_compared_in_its_own_type():
    columns = {
        "x": np.float32([0.1, 2]),
        "n": [2**53 + 1, 4],
        "y": [0.1, 3],
        "z": np.float32([5, 6]),
    }
    mixed = pd.DataFrame(columns).assign(maybe=pd.array([None, 1.5])).rename_axis(columns="name")
    mixed.attrs["source"] = "survey"
    assert_frame_equal(ew.equal(mixed, 0.1), mixed == 0.1)
    for other in (0.5, mixed, mixed.iloc[::-1, 1:], np.arange(5.0), np.float64([[2], [3]])):
        assert_frame_equal(product(mixed, other), (mixed * 1.0) * other)
    row = pd.Series(np.arange(5.0), mixed.columns)
    scaled, doubled = ew.fuse(lambda a, b: (a * b, 2 * b))(mixed, row)
    assert_frame_equal(scaled, mixed * row)
    assert_series_equal(doubled, 2 * row)
    assert scaled.attrs == mixed.attrs
    with pytest.raises(ew.ArgumentError, match="do not broadcast"):
        product(mixed[["x", "z", "y"]], np.ones(2))
    found = product.backward(mixed[["x", "n", "y"]], 2, grad=1.0)[0]
    assert found.dtypes.tolist() == [np.float32, float, float]


def test_a_condition_that_misses_a_label_gives_na(frame):
    for x in (frame.a, frame):
        expected = abs(x).astype("Float32")
        expected.iloc[0] = pd.NA
        assert ew.where((x > 0)[1:], x, -x).equals(expected)


def test_missing_values_stay_missing():
    x = pd.Series([1.0, None, -3], dtype="Float32")
    assert_series_equal(product(x, x), x * x)
    assert_series_equal(ew.greater(x, 0), x > 0)
    assert_series_equal(product(x.astype("Int64"), 0.5), x.astype("Int64") * 0.5)
    assert_frame_equal(ew.abs(x.to_frame("x")), abs(x.to_frame("x")))
    assert ew.sqrt(x).isna().tolist() == [False, True, True]
    assert_series_equal(product(x, pd.Series([2.0])), x * pd.Series([2.0]))
    dx, dscale = product.backward(x, 2.0, grad=1.0, wrt=("a", "b"))
    assert (dx.tolist(), dscale) == ([2, pd.NA, 2], -2)


def test_split_columns_are_numbered(frame):
    y = ew.swiglu(frame)
    assert_frame_equal(y, pd.DataFrame(ew.swiglu(frame.to_numpy()), frame.index))
    (expected,) = ew.swiglu.backward(frame.to_numpy(), grad=y.to_numpy())
    assert_frame_equal(ew.swiglu.backward(frame, grad=y)[0], pd.DataFrame(expected, *frame.axes))


def test_mistakes(frame):
    with pytest.raises(ew.ArgumentError, match="`out` cannot be used"):
        ew.exp(frame, out=frame)
    for column in ("text", pd.Timestamp(0), pd.Categorical([1] * 5)):
        with pytest.raises(ew.ArgumentTypeError, match="`x` has type"):
            ew.exp(frame.assign(e=column))
    with pytest.raises(ew.ArgumentError, match="repeat"):
        product(pd.Series([1.0, 2], ["x", "x"]), pd.Series([1.0], ["x"]))
    with pytest.raises(ew.ArgumentError, match="levels"):
        product(frame.stack(), frame.a)
    with pytest.raises(ew.ArgumentTypeError, match="dask"):
        product(frame, da.ones(4))
    with pytest.raises(ew.ArgumentError, match="3 entries along 'index'"):
        product(frame.a[:1], np.ones(3))
    with pytest.raises(ew.ArgumentTypeError, match="nullable float16"):
        ew.exp(frame.a.astype("Float32"), dtype="float16")


def test_a_position_among_labels_that_differ_is_refused():
    affine = ew.fuse(lambda x, scale, shift: x * scale + shift)
    x, scale = pd.DataFrame([[1.0, 2]], columns=["b", "a"]), np.array([1.0, 10])
    shift = pd.Series({"a": 0.5, "b": 0.25})
    with pytest.raises(ew.ArgumentError, match="`scale` goes by position along 'columns'"):
        affine(x, scale, shift)
    assert affine(x, scale, shift[x.columns]).to_numpy().tolist() == [[1.25, 20.5]]
    pd.testing.assert_frame_equal(affine(x, scale[1:], shift), x * 10 + shift)


def test_the_order_of_a_grad_does_not_move_what_goes_by_position():
    x, scale = pd.DataFrame([[1.0, 2], [3, 4]], ["r", "q"], ["b", "a"]), np.array([1.0, 10])
    dx, dscale = ew.multiply.backward(x, scale, grad=x.iloc[::-1, ::-1])
    pd.testing.assert_frame_equal(dx, x * scale)
    assert dscale.tolist() == [10, 20]
    with pytest.raises(ew.ArgumentError, match="goes by position"):
        ew.multiply.backward(x, scale, grad=x[["a"]])

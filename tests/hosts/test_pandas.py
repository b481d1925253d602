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


def test_columns_of_different_types_are_promoted_to_one():
    mixed = pd.DataFrame({"x": np.float32([1, 2]), "n": [3, 4], "on": [True, False]})
    assert_frame_equal(product(mixed, 2), mixed.astype(float) * 2)
    assert product.backward(mixed, 2, grad=1.0)[0].dtypes.tolist() == [np.float32, float, float]


def test_missing_values_stay_missing():
    x = pd.Series([1.0, None, -3], dtype="Float32")
    assert_series_equal(product(x, x), x * x)
    assert_series_equal(ew.greater(x, 0), x > 0)
    assert_series_equal(product(x.astype("Int64"), 0.5), x.astype("Int64") * 0.5)
    assert_frame_equal(ew.abs(x.to_frame("x")), abs(x.to_frame("x")))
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

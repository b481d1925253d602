"""Arguments, results and types of a forward call."""

import array
import fractions

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eltwise as ew
from tests.helpers import assert_same_bits, normal, snake

BF16 = ml_dtypes.bfloat16


def test_a_formula_gives_numpys_values_by_position_or_keyword(rng):
    x, alpha = normal(rng, 5, 37, dtype=float), rng.uniform(0.5, 2, 37)
    expected = x + np.sin(alpha * x) ** 2 / alpha
    assert_allclose(snake(x, alpha), expected, rtol=1e-13)
    assert_same_bits(snake(alpha=alpha, x=x), snake(x, alpha))


def test_arithmetic_is_done_as_written(rng):
    def formula(a, b):
        return (a * a - b * b) / (a + 3) - a * 0.1 + np.sqrt(abs(b))

    a, b = normal(rng, 1000), normal(rng, 1000)
    assert_same_bits(ew.fuse(formula)(a, b), formula(a, b))
    assert not ew.parse("sqrt(a * a - b * b)")(a, a.copy()).any()


@pytest.mark.parametrize(
    "types",
    [
        (np.float32, np.float64),
        (np.float16, np.float32),
        (np.float16, np.float16),
        (BF16, BF16),
        (BF16, np.float16),
        (BF16, np.int8),
        (np.float16, np.uint8),
        (np.float16, np.int16),
        (np.float32, np.uint16),
        (np.float32, np.int32),
        (np.float32, np.uint32),
        (np.float32, np.int64),
        (np.float32, np.uint64),
        (np.float32, bool),
    ],
)
def test_mixed_types_follow_numpys_promotion(rng, types):
    a, b = (rng.integers(0, 12, 77).astype(dtype) for dtype in types)
    assert_same_bits(ew.multiply(a, b), a * b)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, bool])
def test_a_call_without_floats_gives_float64(dtype):
    x = np.array([0, 1, 1], dtype)
    assert_same_bits(ew.sqrt(x), np.array([0.0, 1, 1]))


def test_integers_keep_their_sign_and_size():
    for dtype in (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64):
        x = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        assert_array_equal(ew.positive(x), x.astype(float))


def test_python_numbers_never_widen_but_numpy_scalars_do():
    x = np.ones(3, np.float32)
    assert ew.multiply(x, 0.5).dtype == np.float32
    assert ew.fuse(lambda x: x * np.sqrt(2) * ew.where(x > 0, 1.0, 0.5))(x).dtype == np.float32
    assert ew.multiply(x, np.float64(0.5)).dtype == np.float64


def test_terms_of_numbers_alone_are_float64():
    one = np.ones(1, np.float32)
    assert ew.fuse(lambda x: x * (1 / 3))(one) == np.float32(0.33333334)
    assert ew.fuse(lambda x, beta: x * (1 - beta))(one, 0.9999) == np.float32(1e-4)
    assert ew.fuse(lambda x, t: x * (ew.exp(t) - 1))(one, 1e-6) == np.float32(np.expm1(1e-6))


def test_a_number_is_rounded_to_the_array_that_it_is_compared_with():
    x = np.array([0.1], np.float16)
    assert ew.fuse(lambda x: x == 0.1)(x).all()
    assert ew.equal(x, 0.1).all()
    assert ew.clamp(np.ones(1, np.float16), max=185208) == 1


def test_16_bit_values_are_rounded_once_unless_cast():
    x = np.array([2048], np.float16)
    assert ew.fuse(lambda x: x + 1 + 1)(x) == 2050
    assert ew.fuse(lambda x: (x + 1).astype(x.dtype) + 1)(x) == 2048


def test_dtype_chooses_the_result_and_can_widen_the_arithmetic(rng):
    x = normal(rng, 40)
    assert_same_bits(ew.exp(x, dtype="float64"), ew.exp(x.astype(float)))
    assert_same_bits(ew.exp(x, dtype=np.float16), ew.exp(x).astype(np.float16))
    assert_same_bits(ew.greater(x, 0, dtype=x.dtype), (x > 0).astype(np.float32))
    assert_same_bits(ew.greater(x, 0), x > 0)


def test_each_output_has_its_own_shape_and_type(rng):
    op = ew.fuse(lambda a, b: (a * 2, a + b, b > 0, 1.5))
    a, b = normal(rng, 4, 1), normal(rng, 5, dtype=float)
    for actual, expected in zip(op(a, b), (a * 2, a + b, b > 0, np.array(1.5)), strict=True):
        assert_same_bits(actual, expected)
    out = (None, np.empty((4, 5)), None, None)
    assert op(a, b, out=out)[1] is out[1]


def test_new_numbers_and_sizes_need_no_new_kernel(rng, kernels_loaded):
    op = ew.fuse(lambda x, scale=2.0: x * scale - 0.375)
    for size in (2, 17, 1000, 300_001, 9_000_000):
        x = np.ones(size, np.float32)
        assert op(x, size)[-1] == np.float32(size) - np.float32(0.375)
        assert op(x)[0] == 1.625
    assert kernels_loaded() == 1


def test_strings_booleans_none_and_static_names_select_variants():
    @ew.fuse(static=("n",))
    def op(x, n=1, mode="add", negate=False, shift=None):
        for _ in range(n):
            x = x + x if mode == "add" else x * x
        x = x if shift is None else x + shift
        return -x if negate else x

    x = np.array([3.0])
    assert [op(x)[0], op(x, 2)[0], op(x, n=3)[0], op(x, 2)[0]] == [6, 12, 24, 12]
    assert op(x, 2, "".join(["m", "ul"]), True, 1)[0] == -82
    assert op.backward(x, 2, grad=1.0) == (4, None)


def test_tuples_are_structure_and_lists_are_arrays():
    horner = ew.fuse(lambda x, c: c[0] + x * (c[1] + x * c[2]))
    assert_array_equal(horner([1, 2], (1, 2, np.array([3.0, 4.0]))), [6, 21])
    assert ew.fuse(lambda *xs: sum(xs))([1.0], [2.0], 4) == 7
    assert ew.combine([1.0], [1.0], coeffs=[2, 3]) == 5


def test_array_likes():
    assert_same_bits(ew.relu([[-1, 2]]), np.array([[0.0, 2]]))
    assert_same_bits(ew.relu(array.array("f", [-1, 2])), np.array([0, 2], np.float32))
    assert_same_bits(ew.relu(np.array(2, np.float32)), np.array(2, np.float32))
    assert ew.multiply([4.0], fractions.Fraction(1, 4)) == 1
    assert ew.relu(np.empty((0, 5), np.float32)).shape == (0, 5)
    assert type(ew.relu(np.array(2.0))) is np.ndarray


def test_scalars_give_scalars():
    assert repr(ew.relu(2)) == "np.float64(2.0)"
    assert repr(ew.add(np.float32(2), 1)) == "np.float32(3.0)"


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4"])
def test_unaligned_and_byte_swapped_arrays(rng, dtype):
    x = (normal(rng, 300) * 5).astype(dtype)
    expected = ew.silu(x)
    unaligned = np.ndarray(300, dtype, np.empty(x.nbytes + 1, np.uint8), 1)
    field = np.zeros(300, [("tag", "u1"), ("value", dtype)])["value"]
    unaligned[:] = field[:] = x
    for variant in (unaligned, field, x.astype(x.dtype.newbyteorder())):
        assert_same_bits(ew.silu(variant), expected)
        if x.dtype.kind == "f":
            assert_array_equal(ew.silu(variant, out=variant), expected)


def test_a_masked_array_keeps_its_mask():
    x = np.ma.array([[1.0, np.nan], [-3, 4]], mask=[[0, 1], [0, 0]], fill_value=-9)
    bias = np.ma.array([[1.0], [2.0]], mask=[[0], [1]])
    y = ew.relu(x)
    assert (y.tolist(), y.fill_value) == ([[1, None], [0, 4]], -9)
    total, doubled = ew.fuse(lambda x, b: (x + b, b * 2))(x, bias)
    assert (total.tolist(), doubled.tolist()) == ([[2, None], [None, None]], [[2], [None]])
    assert ew.reglu(x).tolist() == [[None], [0]]
    assert ew.add(x.data, np.ma.masked).mask.all()
    out = np.ma.zeros((2, 2))
    assert ew.relu(x, out=out) is out
    assert out.tolist() == y.tolist()
    with pytest.raises(ew.ArgumentError, match="cannot hold a mask"):
        ew.relu(x, out=np.zeros((2, 2)))


def test_masked_elements_add_nothing_to_a_gradient():
    x = np.ma.array([1.0, np.nan, 3], mask=[0, 1, 0])
    dx, dscale = ew.multiply.backward(x, np.array([2.0]), grad=np.ones(3))
    assert (dx.tolist(), dscale.tolist()) == ([2, None, 2], [4])


def test_other_subclasses_come_back_as_themselves():
    class Tagged(np.ndarray):
        pass

    x = np.array([-1.0, 2]).view(Tagged)
    assert type(ew.relu(x)) is Tagged
    assert type(ew.relu.backward(x, grad=1.0)[0]) is Tagged
    assert ew.relu(x, out=x) is x
    assert x.tolist() == [0, 2]


def test_split_reads_pieces_in_place(rng):
    x, bias, scale = normal(rng, 6, 3420), normal(rng, 3420), normal(rng, 6, 1)

    @ew.fuse
    def gated(x, bias, scale, interleaved=False):
        gate, up = ew.split((x + bias) * scale, 2, interleaved=interleaved)
        return ew.silu(gate) * up

    whole = (x + bias) * scale
    assert_same_bits(gated(x, bias, scale), ew.silu(whole[:, :1710].copy()) * whole[:, 1710:])
    assert_same_bits(gated(x, bias, scale, True), ew.silu(whole[:, ::2].copy()) * whole[:, 1::2])
    rows = ew.fuse(lambda x: ew.split(ew.split(x, 3, axis=0)[1], 2)[1])
    assert_same_bits(rows(x), x[2:4, 1710:])


def test_explain_tells_the_formula_the_gradients_and_the_traffic(rng):
    text = snake.explain(normal(rng, 10, 100), normal(rng, 100))
    assert "y = x + sin(alpha * x) ** 2 / alpha" in text
    assert "dalpha (summed over (10, 100)) = " in text
    assert "needs the inputs" in text
    assert "loop 10 x 100" in text
    assert f"{(1000 + 100 + 1000) * 4:,} bytes moved" in text
    assert "dx = where(y" not in ew.sigmoid.explain()

"""What formulas may be written with, and what they may read."""

import copy
import enum
import functools
import pickle
import types

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import eltwise as ew
from tests.helpers import assert_same_bits, normal, run_python, snake

ONE = np.ones(1)
SCALE = 2.0


def in_place(x, y):
    total = x * 1.5
    alias = total
    total += y
    copies = +total, total.copy()
    total *= 2
    np.nan_to_num(total, copy=False, nan=1)
    return alias * total + copies[0] * copies[1]


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: np.where((x > 0) & ~(y > 1), np.log1p(np.abs(x)), np.expm1(y)),
        lambda x, y: (
            np.clip(x, -1, 0.5) + y.clip(max=0) + x.clip(1, 0) + np.maximum(x, y) - np.fmin(x, 0)
        ),
        lambda x, y: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
        lambda x, y: np.arctan2(x, y) * np.hypot(x, y) + np.power(2, x) + np.sign(y),
        lambda x, y: x % 0.7 + y // 0.3 + np.round(x, 1) + np.floor(y),
        lambda x, y: np.zeros_like(x) + np.full_like(y, 2) * np.heaviside(x, 0.5),
        lambda x, y: np.select([x > 1, x > 0], [x, y], -1.0) + np.nan_to_num(x),
        lambda x, y: (x > 0) * y + np.logical_or(x > 0, y > 0).astype(x.dtype),
        lambda x, y: scipy.special.expit(x) * scipy.special.erf(y) + np.deg2rad(x),
        lambda x, y: np.split(x, 2, axis=-1)[0] * np.split(y, 2, axis=1)[1],
        lambda x, y: x * ((x > 0) + (y > 0)) + ((x > 0) * (y > 0)) + np.finfo(x.dtype).eps * 1e15,
        in_place,
    ],
)
def test_numpy_code_traces_unchanged(rng, formula):
    x, y = normal(rng, 7, 10, dtype=float), normal(rng, 7, 10, dtype=float)
    assert_allclose(ew.fuse(formula)(x, y), formula(x, y), rtol=1e-12, atol=1e-15)


def test_an_op_inside_a_formula_is_inlined(kernels_loaded):
    @ew.fuse
    def double(x):
        x *= 2
        return x

    assert ew.fuse(lambda x: double(x) + x + ew.relu(-3.0) + 0.625)(ONE) == 3.625
    assert ONE == 1
    assert kernels_loaded() == 1


def test_a_changed_global_is_followed_without_ever_more_kernels(monkeypatch, kernels_loaded):
    op = ew.fuse(lambda x: x * x * SCALE)
    slope, outer = ew.grad(op), ew.fuse(lambda x: op(x) + 1)
    assert (op(ONE), slope(ONE), outer(ONE)) == (2, 4, 3)
    for value in (3.0, 5.5, 7.25, 9.0):
        monkeypatch.setitem(globals(), "SCALE", value)
        assert (op(ONE), slope(ONE), outer(ONE)) == (value, 2 * value, value + 1)
        assert op.backward(ONE, grad=1.0) == (2 * value,)
        if value == 3:
            loaded = kernels_loaded()
    assert kernels_loaded() == loaded


class Model:
    scale = 2.0

    def helper(self, x):
        return x * self.scale


def test_whatever_else_a_formula_reads_is_followed():
    scale, table, items = 2.0, {"scale": 2.0}, [2.0]
    config, model = types.SimpleNamespace(inner=types.SimpleNamespace(scale=2.0)), Model()

    def helper(x):
        return x * scale

    def by_default(x, source=items):
        return x * source[0]

    ops = [
        ew.fuse(lambda x: x * scale),
        ew.fuse(lambda x: helper(x)),
        ew.fuse(lambda x: sum(x * scale for _ in range(1))),
        ew.fuse(lambda x: x * config.inner.scale),
        ew.fuse(lambda x: x * table["scale"]),
        ew.fuse(lambda x: by_default(x)),
        ew.fuse(lambda x: model.helper(x)),
        ew.fuse(lambda x: x * Model.scale),
        ew.fuse(model.helper),
        ew.fuse(functools.partial(Model.helper, model)),
        functools.partial(ew.fuse(lambda x, m: x * m.scale, static="m"), m=model),
    ]
    assert [op(ONE)[0] for op in ops * 2] == [2] * 22
    scale = table["scale"] = items[0] = config.inner.scale = Model.scale = 3.0
    assert [op(ONE)[0] for op in ops * 2] == [3] * 22


def test_a_number_is_followed_through_numpys_wrappers_and_an_enum():
    scale = 2.0
    vectorized, ufunc = np.vectorize(lambda _: scale), np.frompyfunc(lambda _: scale, 1, 1)
    mode = enum.Enum("Mode", {"ONLY": 1, "scale": property(lambda _: scale)}).ONLY
    ops = [
        ew.fuse(lambda x: x * float(vectorized(0))),
        ew.fuse(lambda x: x * ufunc(0)),
        ew.fuse(lambda x: x * mode.scale),
    ]
    assert [op(ONE)[0] for op in ops] == [2] * 3
    scale = 3.0
    assert [op(ONE)[0] for op in ops] == [3] * 3


def test_a_replaced_function_is_followed():
    activation = ew.relu
    op = ew.fuse(lambda x: activation(x))
    assert op(-ONE) == 0
    activation = np.abs
    assert op(-ONE) == 1


def test_a_random_number_is_drawn_on_every_call():
    op = ew.fuse(lambda x: x * np.random.rand())
    assert len({op(ONE)[0] for _ in range(4)}) == 4


def test_a_long_formula_does_not_exhaust_the_stack():
    def chain(x):
        for _ in range(1500):
            x = x + 0.25
        return x * x

    op = ew.fuse(chain)
    assert (op(ONE), *op.backward(ONE, grad=1.0)) == (376**2, 752)


def test_ops_pickle_and_copy(rng):
    shift = 0.5
    holder = types.SimpleNamespace(scale=3.0)
    holder.op = ew.fuse(lambda x, alpha: x * holder.scale + alpha)
    ops = [snake, ew.add, ew.grad(snake, "alpha"), ew.parse("silu(a) * b"), holder.op]
    ops.append(ew.fuse(lambda x, alpha, n=2: snake(x, alpha) ** n + shift, static="n"))
    x, alpha = normal(rng, 9), normal(rng, 9)
    for op in ops:
        for twin in (pickle.loads(pickle.dumps(op)), copy.deepcopy(op)):
            assert_same_bits(twin(x, alpha), op(x, alpha))
    assert pickle.loads(pickle.dumps(ew.gelu)) is ew.gelu


def test_an_op_from_a_script_loads_in_another_program(tmp_path):
    path = str(tmp_path / "op.pickle")
    run_python(f"""
        import pickle
        @ew.fuse
        def cube(x):
            return np.abs(x) ** 3
        open({path!r}, "wb").write(pickle.dumps(cube))
    """)
    assert run_python(f"import pickle; print(pickle.load(open({path!r}, 'rb'))(-2.0))") == "8.0"


def test_a_reloaded_helper_is_followed():
    def helper(x):
        return x * 2

    op = ew.fuse(lambda x: helper(x))
    assert op(ONE) == 2
    helper.__code__ = (lambda x: x * 3).__code__
    assert op(ONE) == 3


def test_a_method_cannot_be_decorated():
    with pytest.raises((RuntimeError, ew.ArgumentTypeError)) as caught:
        type("Layer", (), {"call": ew.fuse(lambda self, x: x)})
    assert "static method" in str(caught.value.__cause__ or caught.value)

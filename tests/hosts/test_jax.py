import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import eltwise as ew
from eltwise.calls.formula import Formula, leaves_of, map_leaves
from eltwise.op import CATALOGUE
from tests.helpers import normal, run_python, snake
from tests.hosts.cases import CASES, assert_close, check


def to_numpy(array):
    assert isinstance(array, jax.Array)
    return np.asarray(array)


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_call(name):
    case = CASES[name]

    def jitted(function):
        return lambda *args, **kwargs: (
            jax.jit(lambda: function(*args, **kwargs))()
            if any(isinstance(x, jax.Array) for x in leaves_of(args))
            else function(*args, **kwargs)
        )

    op = jitted(case.op)
    op.backward = jitted(case.op.backward)
    check(case._replace(op=op), jnp.asarray, to_numpy, ulps=16)


@pytest.mark.parametrize("name", ["broadcast", "overlapping views", "per channel", "float16"])
def test_eager_calls_and_autodiff_agree_with_backward(name, rng):
    case = CASES[name]
    check(case, jnp.asarray, to_numpy, ulps=16)
    args, _ = case.arguments(rng)
    grads = map_leaves(lambda y: normal(rng, *y.shape, dtype=y.dtype), case.op(*args))
    found = jax.vjp(case.op, *args)[1](grads)
    for actual, expected in zip(found, case.op.backward(*args, grad=grads), strict=True):
        assert_close(np.asarray(actual), expected, 16)


POINTS = np.float32([-np.inf, -30, -6, -3, -1, -0.5, 0, 0.3, 0.5, 1, 3, 6, 30, np.inf, np.nan])


def test_the_whole_catalogue_has_the_values_and_slopes_of_the_kernels():
    """At kinks and infinities too. One compilation serves all."""

    def arguments(op):
        required = [p for p in inspect.signature(op).parameters.values() if p.default is p.empty]
        count = 2 if op.__name__.endswith(("glu", "clamp")) else len(required)
        grid = [POINTS[:, None], np.float32([[-2, 0, 0.5, 1]]), np.float32(1.5)][:count]
        return [np.broadcast_to(x, (len(POINTS), 4)).copy() for x in grid]

    def results(op, *args):
        y, pullback = jax.vjp(op, *args)
        return (y,) if y.dtype == bool else (y, *pullback(jnp.ones_like(y)))

    inputs = {name: arguments(op) for name, op in CATALOGUE.items()}
    found = jax.jit(lambda given: {n: results(CATALOGUE[n], *x) for n, x in given.items()})(inputs)
    for name, args in inputs.items():
        op = CATALOGUE[name]
        expected = (op(*args), *op.backward(*args, grad=1.0))
        for actual, wanted in zip(found[name], expected, strict=False):
            np.testing.assert_allclose(actual, wanted, rtol=2e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("function", "at", "slope"),
    [
        (ew.abs, 0.0, 0),  # jnp.abs has 1
        (ew.leaky_relu, 0.0, 0.01),
        (ew.hardtanh, 1.0, 0),
        (lambda x: ew.clamp(x, 0, 1), 1.0, 1),  # jnp.clip has 0.5
        (ew.fuse(lambda x: ew.where(x > 0, ew.sqrt(x), 0)), -1.0, 0),
        (ew.fuse(lambda x: ew.sqrt(ew.relu(x))), -1.0, 0),
        (ew.fuse(lambda x: x * ew.detach(x)), 3.0, 3),
    ],
)
def test_kinks_and_untaken_branches_in_every_mode(function, at, slope):
    assert jax.grad(function)(at) == jax.jacfwd(function)(at) == np.float32(slope)
    assert np.isfinite(jax.grad(jax.grad(function))(at))
    assert np.isfinite(jax.jacfwd(jax.grad(function))(at))


def test_what_is_selected_away_gets_zero_from_an_infinite_gradient():
    assert jax.grad(lambda x: jnp.sqrt(ew.relu(x)))(-1.0) == 0
    assert jax.jvp(ew.relu, (-1.0,), (np.inf,))[1] == 0


@pytest.mark.parametrize(
    "op",
    [ew.tanh, ew.sigmoid, ew.silu, ew.gelu, ew.fuse(lambda x: ew.gelu(x, "tanh"))],
    ids=range(5),
)
def test_slopes_and_curvatures_keep_their_tails(op):
    x = np.float32([-30, -9, -5, 5, 9, 30])
    slope = jax.grad(op)
    found = jax.jit(jax.vmap(jax.value_and_grad(slope)))(x)
    for actual, exact in zip(found, (ew.grad(op), ew.grad(ew.grad(op))), strict=True):
        np.testing.assert_allclose(actual, exact(x.astype(float)), rtol=1e-4, atol=1e-36)


def test_a_gated_slope_shares_its_exponential_with_the_value():
    x = jnp.ones(8)
    both = jax.jit(lambda x: (ew.silu(x), jax.grad(lambda x: ew.silu(x).sum())(x)))
    assert both.lower(x).compile().as_text().count(" exponential(") == 1


@pytest.mark.parametrize("op", [ew.sigmoid, ew.gelu])
def test_a_slope_takes_one_exponential(op):
    slope = jax.jit(jax.vmap(jax.grad(op)))
    assert slope.lower(jnp.ones(8)).compile().as_text().count(" exponential(") == 1


def test_higher_derivatives_against_finite_differences(rng):
    with jax.enable_x64(True):
        x, alpha = (jnp.asarray(normal(rng, *shape, dtype=float)) for shape in ((2, 4), (2,)))
        function = jax.jit(lambda x, alpha: snake(ew.swiglu(x), 2 + alpha))
        assert function(x, alpha).dtype == np.float64
        check_grads(function, (x, alpha), order=2)
        check_grads(jax.jit(lambda x: ew.mish.backward(x, grad=x)), (x,), order=1)


def test_vmap_sees_each_example_with_its_own_rank(rng):
    x, weights = normal(rng, 2, 3, 4), normal(rng, 5, 3)
    expected = np.stack([ew.prelu(x, w) for w in weights])
    assert (jax.vmap(ew.prelu, (None, 0))(x, weights) == expected).all()
    per_example = jax.vmap(jax.grad(lambda w, x: ew.prelu(x[None], w).sum()), (None, 0))
    np.testing.assert_allclose(per_example(weights[0], x), np.minimum(x, 0).sum(-1), rtol=1e-6)


def test_scan_checkpoint_and_symbolic_shapes(rng):
    def loss(activation, x):
        step = jax.checkpoint(lambda h, row: (activation(h + row), None))
        return jax.lax.scan(step, x[0], x)[0].sum()

    x = normal(rng, 3, 4)
    ours, theirs = (jax.grad(loss, 1)(f, x) for f in (ew.silu, jax.nn.silu))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 4"), np.float32)
    exported = jax.export.export(jax.jit(ew.swiglu))(spec)
    np.testing.assert_allclose(exported.call(x), ew.swiglu(x), rtol=1e-5)


def test_types_are_promoted_as_jax_does():
    half, whole = jnp.ones(2, jnp.bfloat16), jnp.arange(2)
    for has_64_bits in (False, True):
        with jax.enable_x64(has_64_bits):
            for other in (2.0, whole, whole > 0, np.float32(2), jnp.asarray(2.0), np.ones(2)):
                assert ew.add(half, other).dtype == jnp.add(half, other).dtype
            assert jax.jit(ew.add)(half, 2.0).dtype == jnp.bfloat16
            assert jax.jit(lambda x, a: x * ew.exp(a))(half, 2.0).dtype == jnp.bfloat16
            assert ew.exp(jnp.full((2, 1), 2.0)).weak_type
            assert not ew.exp(whole).weak_type
            assert ew.exp(whole).dtype == jnp.result_type(float)
    assert ew.exp(half, dtype=jnp.float32).dtype == jnp.float32


@pytest.mark.filterwarnings("error")
def test_numbers_and_integers_stay_exact_without_float64():
    decay = ew.fuse(lambda x, beta: x * (1 - beta))
    assert decay(jnp.ones(1), 0.999999999)[0] == np.float32(1 - 0.999999999)
    ids = jnp.array([2**24, 2**24 + 1])
    for found in (
        ew.equal(ids, 2**24 + 1),
        ew.greater(ids, ids[::-1]),
        ew.fuse(lambda n: n > 2**24)(ids),
        ew.greater(ids - 2**24, 0.5),
    ):
        assert found.tolist() == [False, True]
    assert ew.clamp(jnp.ones(1), -1e300, 1e300) == 1


def test_signed_and_unsigned_integers_are_compared_exactly():
    signed, unsigned = (
        np.int32([[-(2**31)], [-1], [0], [2**24]]),
        np.uint32([0, 2**24 + 1, 2**32 - 1]),
    )
    for name in ("equal", "not_equal", "less", "less_equal", "greater"):
        for a, b in ((signed, unsigned), (unsigned, signed)):
            assert (getattr(ew, name)(jnp.asarray(a), b) == getattr(np, name)(a, b)).all()


def test_a_new_number_compiles_nothing_and_a_changed_global_is_followed(caplog):
    factor, x = 2.0, jnp.ones(3)
    op = ew.fuse(lambda x, a: factor * x * (1 + a))
    op(x, 1.0)
    with jax.log_compiles():
        y = op(x, 2.0)
    assert not caplog.records
    factor = 3.0
    assert (y.tolist(), op(x, 2.0).tolist()) == ([6] * 3, [9] * 3)


def test_sharded_arrays_stay_sharded_and_communicate_only_for_sums():
    code = """
        import jax, jax.numpy as jnp
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        x, alpha = np.linspace(-2, 2, 32, dtype="f").reshape(4, 8), np.ones(8, "f")
        for op in (ew.snake, ew.add, ew.fuse(lambda x, alpha: alpha + ew.floor(x))):
            expected = op.backward(x, alpha, grad=1.0)
            for kind in (AxisType.Auto, AxisType.Explicit):
                mesh = jax.make_mesh((2,), ("rows",), axis_types=(kind,))
                rows = NamedSharding(mesh, P("rows"))
                args = jax.device_put(x, rows), jax.device_put(alpha, NamedSharding(mesh, P()))
                specs = {"in_specs": (P("rows"), P()), "out_specs": P("rows")}
                mapped = jax.shard_map(op, mesh=mesh, **specs)
                with jax.set_mesh(mesh):
                    assert op(*args).sharding.is_equivalent_to(rows, 2)
                    assert "all-" not in jax.jit(op).lower(*args).compile().as_text()
                    found = [jax.jit(lambda *a: op.backward(*a, grad=1.0))(*args)]
                    for f in (op, mapped):
                        found.append(jax.jit(jax.grad(lambda *a: f(*a).sum(), (0, 1)))(*args))
                for gradients in found:
                    for ours, theirs in zip(gradients, expected):
                        np.testing.assert_allclose(ours, theirs, atol=1e-5)
                    assert kind is AxisType.Auto or gradients[0].sharding.is_equivalent_to(rows, 2)
        print("done")
    """
    assert run_python(code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2") == "done"


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: jnp.exp(x),
        lambda x: jnp.where(x > 0, x, 0),
        lambda x: jax.nn.relu(x),
        lambda x: jax.nn.gelu(x),
        lambda x: jax.lax.stop_gradient(x),
    ],
)
def test_a_function_of_jax_in_a_formula_is_explained(formula):
    with pytest.raises(ew.TraceError, match=r"(?s)test_jax.py:\d+.*JAX's functions.*ew.gelu"):
        ew.fuse(formula)(jnp.ones(2))


def test_a_constant_of_jax_is_a_number_but_a_captured_tracer_is_refused():
    op = ew.fuse(lambda x: jnp.sqrt(4.0) * x.astype(jnp.float32))
    assert jax.jit(op)(jnp.ones(2)).tolist() == [2, 2]
    with pytest.raises(ew.TraceError, match="not one of its arguments"):
        jax.grad(lambda a: ew.fuse(lambda x: x * a)(jnp.ones(())))(1.0)


def test_a_formula_that_mentions_jax_is_traced_once(monkeypatch):
    op, x = ew.fuse(lambda x: jnp.pi * x.astype(jnp.float32)), jnp.ones(2)
    op(x)
    monkeypatch.setattr(Formula, "_run", lambda *_: pytest.fail("traced again"))
    assert op(x).tolist() == [np.float32(np.pi)] * 2


def test_a_number_is_followed_through_one_of_jaxs_wrappers():
    factor, x = 2.0, np.ones(1)
    slope = jax.grad(lambda a: factor * a)
    op = ew.fuse(lambda x: x * slope(1.0))
    assert op(x) == 2
    factor = 3.0
    assert op(x) == 3


def test_mistakes():
    x = jnp.ones(4)
    with pytest.raises(ew.ArgumentError, match="immutable"):
        ew.exp(x, out=x)
    with pytest.raises(ew.ArgumentError, match="immutable"):
        ew.exp.backward(x, grad=x, out=(np.ones(4),))
    with pytest.raises(ew.ArgumentTypeError, match="masked"):
        ew.add(x, np.ma.masked_all(4))
    with pytest.raises(ew.ArgumentError, match="beyond int32"):
        ew.add(x, np.array([2**40]))
    with pytest.raises(ew.ArgumentTypeError, match="key"):
        ew.exp(jax.random.key(0))
    with pytest.raises(ew.ArgumentError, match="exceeds"):
        ew.clamp(x, 2, 1)
    assert "replayed with JAX's" in ew.exp.explain(x)

"""Building, reshaping, modes, and the passes."""

import numpy as np
import pytest

import eltwise as ew
from tests.helpers import assert_same_bits, normal
from tests.layers.helpers import LARGE, assert_close, block, on, scale, values


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_a_layer_gives_the_bits_of_its_op(context, rng, dtype):
    layer = ew.Layer("act", ew.gelu, approximate="tanh", device=context)
    built = layer.build(LARGE, dtype=dtype, training=True)
    assert built == ((LARGE,), 0)
    x, g = (on(context, rng, *LARGE, dtype=dtype) for _ in range(2))
    y, (dx,) = layer.forward(x), layer.backward(x, grad=g)
    layer.synchronize()
    assert type(y) is type(dx) is type(x)
    assert_same_bits(values(y), values(ew.gelu(x, "tanh")))
    assert_same_bits(values(dx), values(ew.gelu.backward(x, "tanh", grad=g)[0]))


def test_a_build_reports_shapes_and_workspace(context):
    gated = ew.Layer("gated", ew.swiglu, device=context)
    assert gated.build((4, 10)).output_shapes == gated.output_shapes == ((4, 5),)
    assert [(x.shape, x.dtype.name) for x in gated.input_layouts] == [((4, 10), "float32")]
    layer = scale(context, 64)
    assert layer.build((4096, 64)).workspace_bytes == 0
    layer.release()
    workspace = layer.build((4096, 64), training=True).workspace_bytes
    assert 0 < workspace == layer.workspace_bytes < 4096 * 64 * 4 / 8


def test_inputs_may_differ_in_type_and_shape(context, rng):
    layer = ew.Layer("pick", ew.where, device=context)
    layer.build((3, 1), (3, 4), (), dtype=(bool, "float32", np.float32), training=True)
    mask = np.array([[True], [False], [True]])
    arrays = context.upload(mask), on(context, rng, 3, 4), on(context, rng)
    assert_same_bits(values(layer.forward(*arrays)), np.where(*map(values, arrays)))
    none, dx, dother = layer.backward(*arrays, grad=1.0)
    assert (none, values(dx).sum(), values(dother)) == (None, 8, 4)


@pytest.mark.parametrize("shape", [(9, 1024), (1, 1024), (1024,), (2, 8, 1024), (0, 1024)])
def test_anything_no_larger_than_the_build_runs(context, rng, shape):
    layer = scale(context)
    layer.build(LARGE, training=True)
    x, w = on(context, rng, *shape), layer.numpy_parameters()["other"]
    assert_same_bits(values(layer.forward(x)), values(x) * w)
    assert_same_bits(values(layer.backward(x, grad=x)[0]), values(x) * w)


def test_larger_or_other_inputs_need_a_reshape(context, rng):
    layer = scale(context, 4)
    layer.build((2, 4), training=True)
    x = on(context, rng, 3, 4)
    for call in (layer.forward, lambda x: layer.backward(x, grad=x)):
        with pytest.raises(ew.ArgumentError, match=r"\(3, 4\), larger than the built \(2, 4\)"):
            call(x)
        with pytest.raises(ew.ArgumentError, match="float64, but the build is for float32"):
            call(on(context, rng, 2, 4, dtype=np.float64))
    layer.backward(context.upload(np.ones((2, 4), np.float32)), grad=1.0)
    assert layer.eval().reshape((3, 4)).output_shapes == ((3, 4),)
    assert layer.forward(x).shape == (3, 4)
    assert not layer.training
    assert values(layer.gradients["other"]).tolist() == [2] * 4


def test_a_plain_call_builds_as_needed(context, rng):
    layer = scale(None, 4)
    for rows, dtype in ((2, np.float32), (5, np.float32), (1, np.float64)):
        x = on(context, rng, rows, 4, dtype=dtype)
        assert_close(layer(x), values(x) * layer.numpy_parameters()["other"])
        assert layer.backward(x, grad=x)[0].shape == x.shape
    assert layer.device == context.device
    layer.build((2, 4))
    assert layer(on(context, rng, 7, 4)).shape == layer.output_shapes[0] == (7, 4)
    assert not layer.training


@pytest.mark.parametrize(
    "use",
    [
        lambda layer: layer.forward(np.ones(4, np.float32)),
        lambda layer: layer.backward(np.ones(4, np.float32), grad=1.0),
        lambda layer: layer.reshape((4,)),
        lambda layer: layer.train(),
        lambda layer: layer.eval(),
        lambda layer: layer.gradients,
        lambda layer: layer.output_shapes,
        lambda layer: layer.needs(),
    ],
)
def test_use_before_a_build_or_after_its_release_is_refused(use):
    layer = scale("cpu", 4)
    with pytest.raises(ew.NotBuiltError, match="scale"):
        use(layer)
    layer.build((4,), training=True)
    use(layer)
    layer.release()
    with pytest.raises(ew.NotBuiltError):
        use(layer)


def test_a_second_build_is_refused():
    layer = scale("cpu", 4)
    layer.build((4,))
    with pytest.raises(ew.AlreadyBuiltError, match="reshape"):
        layer.build((4,))


def test_an_inference_build_is_always_in_eval_mode():
    layer, x = scale("cpu", 4), np.ones(4, np.float32)
    layer.build((4,))
    assert not layer.eval().training
    for use in (layer.train, lambda: layer.gradients, lambda: layer.backward(x, grad=x)):
        with pytest.raises(ew.ModeError, match="built for inference"):
            use()


def test_modes_reach_every_layer_and_change_no_result():
    network, x = block("cpu", 4), np.ones(4, np.float32)
    network.build(x, x, training=True)
    assert network["wave"].training
    expected = network.backward(x, x, grad=x)[0]
    assert not network.eval()["wave"].training
    assert_same_bits(network.backward(x, x, grad=x)[0], expected)
    assert network.train()["wave"].training


@pytest.mark.parametrize(
    ("shapes", "options", "complaint"),
    [
        ((), {}, "one shape for each"),
        ((2, 4), {}, "one shape for each"),
        ((4,), {}, "tuple of whole numbers"),
        (((-1, 4),), {}, "tuple of whole numbers"),
        (((2.0, 4),), {}, "tuple of whole numbers"),
        (((10**12, 10**12, 4),), {}, "`x` cannot be"),
        (((2, 5),), {}, "do not broadcast"),
        (((2, 4),), {"dtype": "float8"}, "`dtype` is 'float8'"),
        (((2, 4),), {"dtype": ("float32",) * 2}, "one type for each"),
        ((np.ones(4),), {"dtype": "float32"}, "`x` is float64"),
    ],
)
def test_a_bad_build_or_reshape_changes_nothing(shapes, options, complaint):
    layer = scale("cpu", 4)
    with pytest.raises(ew.EltwiseError, match=complaint):
        layer.build(*shapes, **options)
    assert not layer.is_built
    layer.build((3, 4))
    with pytest.raises(ew.EltwiseError, match=complaint):
        layer.reshape(*shapes, **options)
    assert layer.output_shapes == ((3, 4),)


def test_bad_inputs_are_refused():
    layer, x = scale("cpu", 4), np.ones(4, np.float32)
    layer(x)
    for inputs, complaint in (((), "one array for each"), ((x, x), "given 2"), ((2.0,), "float")):
        with pytest.raises(ew.ArgumentTypeError, match=complaint):
            layer(*inputs)


def test_an_array_on_another_device_is_refused(context, rng):
    others = [ew.Context(name) for name in ew.devices() if name != context.device]
    if not others:
        pytest.skip("needs a second device")
    layer = scale(context, 4)
    here, there = on(context, rng, 4), on(others[0], rng, 4)
    layer.build((4,), training=True)
    layer.forward(here), layer.backward(here, grad=here)
    for use in (
        lambda: layer(there),
        lambda: layer.forward(there),
        lambda: layer.forward(here, out=there),
        lambda: layer.reshape(there),
        lambda: layer.backward(there, grad=here),
        lambda: layer.backward(here, grad=there),
        lambda: layer.backward(here, grad=here, out=(there,)),
    ):
        with pytest.raises(ew.WrongDeviceError, match=f"runs on {context.device}, but"):
            use()


def test_forward_writes_to_out_even_in_place(context, rng):
    layer, x = ew.Layer("act", ew.relu, device=context), on(context, rng, *LARGE)
    expected = values(layer(x))
    assert layer.forward(x, out=x) is x
    assert_same_bits(values(x), expected)


def test_results_follow_the_inputs_order_and_subclass(rng):
    layer, x = ew.Layer("act", ew.relu, device="cpu"), normal(rng, *LARGE)
    layer.build(LARGE, training=True)
    assert layer.forward(x).flags.c_contiguous
    assert layer.forward(x.T).flags.f_contiguous
    assert layer.backward(x.T, grad=x.T)[0].flags.f_contiguous
    masked = np.ma.masked_greater(x, 1)
    assert_same_bits(layer.forward(masked).mask, masked.mask)
    assert_same_bits(layer.backward(masked, grad=x)[0].mask, masked.mask)


def test_a_number_that_the_formula_reads_is_followed_even_to_another_type(rng):
    wide = False
    op = ew.fuse(lambda x: x.astype("float64") / 3 if wide else x / 3)
    layer, x = ew.Layer("third", op), normal(rng, *LARGE)
    assert_same_bits(layer(x), x / 3)
    wide = True
    for _ in range(2):
        assert_same_bits(layer(x), x.astype(np.float64) / 3)


@pytest.mark.parametrize("is_built_alone", [False, True])
def test_releasing_a_layer_leaves_its_built_network_as_it_was(is_built_alone):
    network, x = ew.Network("net", device="cpu"), np.ones(4, np.float32)
    inner = ew.Network("inner")
    inner.add(layer := scale(None, 4), "x")
    network.add(inner, "x")
    network(x)
    network.backward(x, grad=3 * x)
    if is_built_alone:
        layer.build((4,))
    layer.release()
    assert (layer.is_built, layer.training, network.is_built) == (False, True, True)
    assert layer.gradients["other"].tolist() == [3] * 4
    network.release()
    assert network.memory_stats().host_gradient_bytes == 0


def test_a_layer_with_its_own_build_keeps_a_mode_that_fits_it():
    network, x = ew.Network("net", device="cpu"), np.ones(4, np.float32)
    network.add(layer := scale(None, 4), "x")
    network.build((4,))
    layer(x)
    layer.backward(x, grad=x)
    assert layer.gradients["other"].tolist() == [1] * 4
    network.release()
    layer.build((4,))
    network.build((4,), training=True)
    assert (network.training, layer.training) == (True, False)

"""What a build reserves, what it reports, and what it never overwrites."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eltwise as ew
from tests.helpers import assert_same_bits, normal
from tests.layers.helpers import LARGE, assert_close, block, on, scale, values

HUGE = (512, 1024)
SLACK = 100_000  # Python's own objects, and the alignment of buffers


@pytest.fixture
def traced():
    """The bytes allocated since the start: now, and at most since the last look."""
    gc.disable()  # memory must come back without the collector
    ew.release_memory()

    def look():
        found = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        return found

    yield look
    tracemalloc.stop()
    gc.enable()


def test_a_steady_loop_neither_compiles_nor_allocates(rng, traced, kernels_loaded):
    network = block("cpu")
    x, skip, g = (normal(rng, *HUGE) for _ in range(3))
    network.build(HUGE, HUGE, training=True)
    loaded = kernels_loaded()
    ew.release_memory()
    tracemalloc.start()
    for _ in range(4):
        y = network.forward(x, skip)
        dx, dskip = network.backward(x, skip, grad=g)
    for rows in (300, 77, 200):
        y = network.forward(x[:rows], skip[:rows])
    assert traced()[1] < network.workspace_bytes + 3 * SLACK < y.nbytes < dx.nbytes == dskip.nbytes
    assert kernels_loaded() == loaded


def test_a_large_parameter_has_buffers_for_its_gradient(context, rng):
    layer, size = scale(context, 1 << 14), 4 << 14
    layer.build((1 << 14,), training=True)
    x, expected = on(context, rng, 1 << 14), layer.memory_stats()
    assert expected.host_gradient_bytes + expected.device_gradient_bytes == 4 * size
    held = []
    for step in range(1, 5):
        layer.backward(x, grad=1.0, accumulate=1)
        held.append(layer.gradients["other"])
        assert layer.memory_stats().total_bytes == expected.total_bytes + (size if step > 2 else 0)
    for step, gradient in enumerate(held, 1):
        assert_close(gradient, step * values(x))


@pytest.mark.parametrize("training", [False, True])
def test_the_stats_are_what_is_held_and_it_all_comes_back(traced, training):
    layer = scale("cpu")
    layer.build(HUGE, training=training)  # so that what compiling keeps is not counted
    layer.release()
    tracemalloc.start()
    for is_deleted in (False, True):
        layer.build(HUGE, training=training)
        stats = layer.memory_stats()
        assert stats.total_bytes > 4_000_000
        assert abs(traced()[0] - stats.total_bytes) < SLACK
        if is_deleted:
            del layer
        else:
            layer.release()
        assert traced()[0] < SLACK


def test_the_stats_tell_the_kinds_and_the_sides_apart(context):
    def stats(*counts):
        return (*counts, 0, 0, 0) if context.device == "cpu" else (0, 0, 0, *counts)

    network, size = block(None), 16 * 1024 * 4
    assert network.memory_stats() == (4096, 0, 0, 0, 0, 0)
    network.set_context(context)
    assert network.memory_stats() == stats(4096, 0, 0)
    network.build(LARGE, LARGE)
    assert network.memory_stats() == stats(4096, 2 * size, 0)
    network.release()
    network.build(LARGE, LARGE, training=True)
    found = network.memory_stats()
    assert found == stats(4096, 2 * size, 4 * size + 4096)
    assert found.host_bytes + found.device_bytes == found.total_bytes == 6 * size + 8192
    assert (found + found).total_bytes == 2 * found.total_bytes
    assert network["wave"].memory_stats() == stats(4096, 0, 4096)
    assert network.parameter_count == 1024


def test_a_held_result_is_never_overwritten(context, rng):
    layer = scale(context)
    layer.build(LARGE, training=True)
    held = []
    for step in range(6):
        x = on(context, rng, *LARGE)
        results = (layer.forward(x), *layer.backward(x, grad=x), layer.gradients["other"])
        kept = [result[3:5] for result in results] if step % 2 else results  # a view alone holds
        held += [(item, values(item)) for item in kept]
        del results
        if step == 3:
            layer.reshape((32, 1024))
    layer.release()
    for item, expected in held:
        assert_same_bits(values(item), expected)


def test_a_result_can_be_the_next_input(context, rng):
    layer = ew.Layer("next", ew.add, other=1, device=context)
    layer.build(LARGE)
    y = context.upload(np.zeros(LARGE, np.float32))
    for _ in range(5):
        y = layer.forward(y)
    assert (values(y) == 5).all()


def test_threads_that_share_a_layer_get_their_own_results():
    layer = ew.Layer("double", ew.multiply, other=2, device="cpu")
    layer.build(LARGE)

    def is_right(value):
        x = np.full(LARGE, value, np.float32)
        return all((layer.forward(x) == 2 * value).all() for _ in range(200))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(4)))


def test_accumulating_from_zero_allocates_nothing(traced):
    layer, x = scale("cpu", 1 << 17), np.ones(1 << 17, np.float32)
    layer.build(x, training=True)
    for is_steady in (False, True):
        if is_steady:
            tracemalloc.start()
        layer.zero_gradients()
        for _ in range(3):
            layer.backward(x, grad=x, accumulate=1)
    assert traced()[1] < SLACK < x.nbytes
    assert (layer.gradients["other"] == 3).all()

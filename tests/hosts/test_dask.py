import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback

import eltwise as ew
from eltwise.arrays import pool
from eltwise.hosts.dask.task import Task
from tests.helpers import assert_same_bits, normal, run_python, snake
from tests.hosts.cases import CASES, assert_close, check

pytestmark = pytest.mark.filterwarnings("ignore::dask.array.PerformanceWarning")


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def randomly_chunked(rng):
    def cuts(extent):
        edges = np.sort(rng.integers(0, extent + 1, rng.integers(3)))
        return tuple(np.diff([0, *edges, extent]).tolist())  # uneven, and sometimes empty

    return lambda x: da.from_array(x, chunks=tuple(map(cuts, x.shape)))


def computed(lazy):
    """Also checks that each chunk is what the array says it is."""
    assert isinstance(lazy, da.Array)
    blocks = dask.compute(*lazy.to_delayed(optimize_graph=False).ravel())
    for index, block in zip(np.ndindex(lazy.numblocks), blocks, strict=True):
        shape = tuple(chunks[n] for chunks, n in zip(lazy.chunks, index, strict=True))
        assert (block.shape, block.dtype) == (shape, lazy.dtype)
    return np.asarray(lazy.compute())


@pytest.mark.parametrize(("seed", "name"), list(enumerate(CASES)))
def test_every_kind_of_call_in_random_chunks(name, seed):
    check(CASES[name], randomly_chunked(np.random.default_rng(seed)), computed, ulps=4, seed=seed)


def test_elements_have_the_bits_that_numpy_arrays_get(rng):
    x, alpha, g = normal(rng, 50, 70), normal(rng, 70), normal(rng, 50, 70)
    lazy = da.from_array(x, chunks=(16, 32))
    assert_same_bits(snake(lazy, alpha).compute(), snake(x, alpha))
    dx, dalpha = snake.backward(lazy, alpha, grad=g)
    assert_same_bits(dx.compute(), snake.backward(x, alpha, grad=g)[0])
    assert (dx.chunks, dalpha.shape) == (lazy.chunks, alpha.shape)


def test_nothing_runs_until_asked_and_then_one_kernel_for_each_chunk(monkeypatch):
    calls = []
    run = Task.__call__
    monkeypatch.setattr(Task, "__call__", lambda *args: calls.append(1) or run(*args))
    x, alpha = da.ones((8, 12), chunks=(2, 4)), da.ones(12, chunks=4)
    y, gradients = snake(x, alpha), snake.backward(x, alpha, grad=x)
    assert not calls
    y.compute()
    assert len(calls) == 12
    dask.compute(*gradients)
    assert len(calls) == 24


def test_a_chain_with_views_is_one_task_for_each_chunk():
    tasks = []
    with Callback(pretask=lambda key, *_: tasks.append(key)):
        ew.tanh(ew.swiglu(da.ones((8, 12), chunks=(2, 12)) + 1)).compute()
    assert len(tasks) == 4 + 1  # the last gathers them


def test_a_broadcast_gradient_is_summed_by_a_tree_and_rounded_once():
    x = da.full((4096,), 0.1, chunks=16, dtype=np.float16)
    _, dscale = ew.multiply.backward(x, np.float16(1), grad=x)
    graph = dscale.__dask_graph__()
    assert max(map(len, graph.get_all_dependencies().values())) <= 16
    assert dscale.compute() == np.float16(4096 * float(np.float16(0.1)) ** 2)


def test_the_gradient_from_the_output_alone(rng):
    x = normal(rng, 9)
    (dx,) = ew.sigmoid.backward(grad=2.0, output=ew.sigmoid(da.from_array(x, chunks=4)))
    np.testing.assert_allclose(dx, 2 * np.exp(-x) / (1 + np.exp(-x)) ** 2, rtol=1e-5)


def test_a_lazy_result_keeps_the_values_of_the_call():
    factor, offset = 2.0, np.ones(4)
    op = ew.fuse(lambda x, b: x * factor + b)
    first = op(da.ones(4, chunks=2), offset)
    factor, offset[:] = 3.0, 0
    second = op(da.ones(4, chunks=2), offset)
    assert [y.tolist() for y in dask.compute(first, second)] == [[3.0] * 4, [3.0] * 4]
    assert op(da.ones(4, chunks=2), offset + 1).compute().tolist() == [4.0] * 4


def test_names_follow_the_computation_in_any_process():
    x = da.ones(4, chunks=2)
    code = "import dask.array as da; print(ew.elu(da.ones(4, chunks=2), 0.5).name)"
    assert ew.elu(x, 0.5).name == run_python(code) != ew.elu(x, 0.25).name
    assert ew.fuse(lambda x: x + 1)(x).name != ew.fuse(lambda x: x + 2)(x).name
    assert ew.multiply(x, 0.0).name != ew.multiply(x, -0.0).name
    assert pickle.loads(pickle.dumps(ew.fuse(lambda x: x + 1)(x))).sum().compute() == 8


def test_ops_can_also_be_given_to_map_blocks():
    x, op = da.ones(4, chunks=2), ew.fuse(lambda x: x + 1)
    assert x.map_blocks(op).name == x.map_blocks(op).name
    assert x.map_blocks(op).compute().tolist() == [2] * 4


def test_unknown_chunk_sizes(rng):
    x, b = normal(rng, 20, 4), normal(rng, 4)
    whole = da.from_array(x, chunks=(6, 4))
    lazy, kept = whole[whole[:, 0] > 0], x[x[:, 0] > 0]
    assert_same_bits(ew.swiglu(lazy).compute(), ew.swiglu(kept))
    for op in (ew.add, ew.multiply):
        found = dask.compute(*op.backward(lazy, b, grad=1.0))
        for actual, expected in zip(found, op.backward(kept, b, grad=1.0), strict=True):
            assert_close(actual, expected, ulps=4)
    assert ew.floor.backward(lazy, grad=1.0)[0].compute().shape == kept.shape
    with pytest.raises(ew.ArgumentError, match=r"\(nan, 4\).*compute_chunk_sizes"):
        ew.glu(lazy, dim=0)


def test_a_chunk_of_unknown_size_never_broadcasts():
    x = da.arange(8.0, chunks=4)
    left, right = x[(x > 2) & (x < 7)], x[(x > 0) & (x < 5)]  # chunks of 1 and 3, and of 3 and 1
    with pytest.raises(ew.ArgumentError, match=r"entries along axis -1.*compute_chunk_sizes"):
        ew.add(left, right).compute()
    total = ew.add(left.compute_chunk_sizes(), right.compute_chunk_sizes())
    assert total.compute().tolist() == [4, 6, 8, 10]


def test_masks_are_kept_or_refused():
    x = np.ma.masked_array([1.0, 2, 3, 4], [0, 1, 0, 0])
    for lazy in (ew.add(da.from_array(x, chunks=2), 1), ew.add(da.ones(4, chunks=2), x)):
        assert lazy.compute().tolist() == [2, None, 4, 5]
    with pytest.raises(ew.ArgumentTypeError, match="MaskedArray"):
        ew.add.backward(da.from_array(x, chunks=2), np.ones(1), grad=1.0)  # which reads neither
    undeclared = da.ones(4, chunks=2).map_blocks(np.ma.masked_array, meta=np.ones(0))
    with pytest.raises(ew.ArgumentTypeError, match="MaskedArray"):
        ew.exp.backward(undeclared, grad=1.0)[0].compute()


def test_mistakes_are_reported_at_the_call():
    x = da.ones(4, chunks=2)
    with pytest.raises(ew.ArgumentTypeError, match=r"`other` is a dask\.delayed"):
        ew.add(x, dask.delayed(2.0))
    for out in (x, np.ones(4)):
        with pytest.raises(ew.ArgumentError, match="exp: `out` cannot be used"):
            ew.exp(x, out=out)
        with pytest.raises(ew.ArgumentError, match="`out` cannot be used"):
            ew.exp.backward(x, grad=x, out=[out])
    with pytest.raises(ew.ArgumentError, match="do not broadcast"):
        ew.add(x, np.ones(3))
    with pytest.raises(ew.ArgumentError, match="exceeds"):
        ew.clamp(x, 2, 1)
    with pytest.raises(ew.ArgumentTypeError, match="complex128"):
        ew.exp(x * 1j)
    assert "one task for each chunk" in ew.exp.explain(x)


def test_chunks_stay_out_of_the_pool():
    ew.release_memory()
    ew.exp(da.ones(1 << 19, chunks=1 << 18)).sum().compute()
    assert not pool._blocks


def test_tasks_start_no_threads_of_their_own():
    code = """
        import dask.array as da
        x = da.from_array(np.ones(1 << 22), chunks=1 << 21)
        from tests.helpers import lasting_threads
        before = lasting_threads()
        ew.sin(x).compute(scheduler="synchronous")
        in_tasks = lasting_threads()
        ew.sin(np.ones(1 << 21))
        print(in_tasks - before, lasting_threads() - before)
    """
    assert run_python(code, ELTWISE_NUM_THREADS="2") == "0 1"


def test_an_array_larger_than_the_memory_of_a_cluster(tmp_path):
    from distributed import Client, LocalCluster

    op = ew.fuse(lambda x, scale: scale * ew.relu(x))
    x = da.full((1 << 16, 1 << 12), 2, chunks=(1 << 9, -1), dtype=np.float32) + 1  # 1 GiB
    scale = np.arange(1 << 12, dtype=np.float32)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "450MiB"}
    with LocalCluster(**workers, **settings) as cluster, Client(cluster) as client:
        dx, dscale = op.backward(x, scale, grad=x)
        lazy = [op(x, scale).max(axis=0), dx.min(axis=0), dscale]
        highest, lowest, total = client.compute(lazy, sync=True)
    assert_same_bits(highest, 3 * scale)
    assert_same_bits(lowest, 3 * scale)
    assert (total == 9 << 16).all()


@pytest.mark.parametrize("count", [0, 1])
def test_the_empty_chunks_that_a_filter_leaves_around_one_row_or_none(count):
    x = np.arange(12.0).reshape(6, 2)
    lazy = da.from_array(x, chunks=2)
    rows = lazy[(lazy[:, 0] == 4) & bool(count)].compute_chunk_sizes()
    kept = x[2 : 2 + count]
    for other in (x[:1], x[:, None]):
        own = da.from_array(other, chunks=2)
        assert_close(computed(ew.multiply(rows, own)), kept * other, 0)
        found = ew.multiply.backward(rows, own, grad=rows)
        for actual, wanted in zip(found, ew.multiply.backward(kept, other, grad=kept), strict=True):
            assert_close(computed(actual), wanted, 0)

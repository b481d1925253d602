"""Child processes compute, whatever their parent was doing."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import eltwise as ew
from tests.faults.scripts import run_script
from tests.helpers import assert_same_bits, normal, run_python, snake

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_a_forked_child_computes_even_if_the_fork_met_a_compile():
    output = run_python(
        """
        import itertools, os, threading
        x = np.ones(1_000_000, np.float32)
        ew.exp(x)
        def compile_forever():
            for n in itertools.count():
                ew.fuse(lambda x: ew.sin(x) + n)(x)
        threading.Thread(target=compile_forever, daemon=True).start()
        for n in range(6):
            if not (child := os.fork()):
                right = ew.exp(x)[-1] == ew.exp(x[:1]) and ew.parse(f"x * {n}.5")(x)[-1] == n + 0.5
                os._exit(0 if right else 1)
            print(os.waitpid(child, 0)[1], end="")
        """,
        ELTWISE_NUM_THREADS="3",
    )
    assert output == "000000"


def test_a_forked_child_computes_after_pytorchs_threads_ran():
    """OpenMP waits for ever for the threads that a fork has left behind."""
    output = run_script("""
        import os, signal, threading, time, torch
        torch.set_num_threads(2)
        x = torch.ones(1_000_000).add(1)

        def compute():
            import eltwise as ew
            return (ew.square(x).numpy() == 4).all() and (ew.square(x.numpy()) == 4).all()

        def in_a_child(moment):
            if not (child := os.fork()):
                signal.alarm(25)
                os._exit(0 if compute() else 1)
            print(moment, os.waitpid(child, 0)[1])

        in_a_child("before the import:")
        import eltwise
        in_a_child("before any call:")

        class SlowDisk:
            def find_spec(self, name, *_):
                if name == "eltwise.hosts.pytorch":
                    return self.slowed(PathFinder.find_spec(name, *_))

            def slowed(self, spec):
                execute = spec.loader.exec_module
                spec.loader.exec_module = lambda m: (loading.set(), time.sleep(0.3), execute(m))
                return spec

        import sys
        from importlib.machinery import PathFinder
        loading, first_call = threading.Event(), threading.Thread(target=compute)
        sys.meta_path.insert(0, SlowDisk())
        first_call.start()
        loading.wait()
        in_a_child("during the first call:")
        first_call.join()
        in_a_child("after it:")
    """)
    assert [line for line in output.splitlines() if line.endswith(": 0")] == [
        "before the import: 0",
        "before any call: 0",
        "during the first call: 0",
        "after it: 0",
    ]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_ops_are_sent_to_fresh_processes(rng, method):
    x, scale = normal(rng, 300_000), 2.5
    ops = [ew.gelu, ew.fuse(lambda x: snake(x, scale)), ew.grad(ew.parse("x * tanh(x)"))]
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for op in ops:
            assert_same_bits(pool.submit(op, x).result(120), op(x))


class Samples:
    """Each is large enough for threads and for the pool of results."""

    def __len__(self):
        return 6

    def __getitem__(self, index):
        import torch

        x = np.full(200_000, index, np.float32)
        return ew.square(x), ew.square(torch.from_numpy(x))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded", "ignore:os.fork")
@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_data_loader_workers_never_overwrite_what_they_have_sent(method, workers):
    from torch.utils.data import DataLoader

    Samples()[0]
    loader = DataLoader(
        Samples(), None, num_workers=workers, multiprocessing_context=method, timeout=120
    )
    received = [[sample.unique().tolist() for sample in pair] for pair in list(loader)]
    assert received == [[[index**2]] * 2 for index in range(6)]

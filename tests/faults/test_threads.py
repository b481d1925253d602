"""Many threads at once, few CPUs, and the state that belongs to the caller."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eltwise as ew
from tests.faults.scripts import run_script
from tests.helpers import assert_same_bits, normal, run_python, snake


def test_sixteen_threads_compile_and_call_at_once(rng, threads):
    threads(3)
    x, alpha = normal(rng, 400, 700), normal(rng, 700)
    expected = snake.backward(x, alpha, grad=x)[1]

    def work(index):
        own = ew.fuse(lambda x: x * (index + 0.5))
        for _ in range(20):
            assert_same_bits(own(x), x * np.float32(index + 0.5))
            assert_same_bits(snake.backward(x, alpha, grad=x)[1], expected)

    with ThreadPoolExecutor(16) as executor:
        list(executor.map(work, range(16)))


def test_a_host_can_load_while_another_thread_compiles():
    """That thread may be waiting for the very same import."""
    output = run_python("""
        import threading, torch
        from eltwise.locking import COMPILE_LOCK
        with COMPILE_LOCK:
            importer = threading.Thread(target=__import__, args=["eltwise.hosts.pytorch"])
            importer.start()
            importer.join(40)
            print(importer.is_alive())
    """)
    assert output == "False"


def test_the_gil_is_released_while_a_kernel_runs():
    """With switching by time turned off, only a release lets the other thread count."""
    output = run_python("""
        import sys, threading, time
        x = np.ones(20_000_000)
        ew.sin(x)
        sys.setswitchinterval(1000)
        ticks = []
        def tick():
            while True:
                ticks.append(time.sleep(0.0005))
        threading.Thread(target=tick, daemon=True).start()
        before = len(ticks)
        for _ in range(10):
            ew.sin(x)
        print(len(ticks) > before)
    """)
    assert output == "True"


@pytest.mark.parametrize("has_gil", [True, False])
def test_a_python_without_the_gil_is_refused(has_gil):
    output = run_script(f"""
        import sys
        sys._is_gil_enabled = lambda: {has_gil}
        try:
            import eltwise
        except ImportError as error:
            print(error)
    """)
    assert ("PYTHON_GIL=1" in output) != has_gil


def test_the_thread_limit_comes_from_the_environment(monkeypatch):
    for name in ("ELTWISE_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    code = "print(ew.get_num_threads())"
    assert run_python(code, OMP_NUM_THREADS="5,2") == "5"
    assert run_python(code, OMP_NUM_THREADS="5", ELTWISE_NUM_THREADS="3") == "3"
    if hasattr(os, "sched_setaffinity"):
        one_cpu = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        assert run_python(one_cpu + code) == "1"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_more_threads_than_the_one_allowed_cpu():
    output = run_python("""
        import os
        from concurrent.futures import ThreadPoolExecutor
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        x = np.linspace(-9, 9, 500_000)
        alone = ew.gelu(x)
        ew.set_num_threads(8)
        with ThreadPoolExecutor(3) as callers:
            print(all(callers.map(lambda _: (ew.gelu(x) == alone).all(), range(60))))
    """)
    assert output == "True"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="uses x86's rounding constants")
def test_the_callers_floating_point_mode_neither_counts_nor_changes():
    output = run_python("""
        import ctypes, torch
        libm = ctypes.CDLL("libm.so.6")
        x = np.random.default_rng(0).standard_normal(500_000).astype(np.float32)
        x[::7] = 2.0**-149
        formula = "log(abs(x)) * 0.1 + x / 3"
        expected = ew.parse(formula)(x)
        tiny = 1e-323
        print(tiny != 0)
        torch.set_flush_denormal(True)
        libm.fesetround(0xC00)
        print(ew.parse(formula)(x).tobytes() == expected.tobytes())
        print(tiny == 0, libm.fegetround() == 0xC00)
    """)
    assert output.split() == ["True"] * 4


def test_importing_loads_no_host():
    code = "import sys; ew.gelu([1.0]); print({'torch', 'jax', 'scipy'} & set(sys.modules))"
    assert run_python(code) == "set()"

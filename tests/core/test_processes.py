"""Threads, forks, signals, floating-point modes and the disk cache."""

import os
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eltwise as ew
from tests.helpers import assert_same_bits, normal, python_command, run_python, snake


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


def test_the_interpreter_exits_cleanly_with_work_in_flight():
    output = run_python("""
        import threading
        x, started = np.ones(3_000_000), threading.Event()
        def work():
            while True:
                ew.gelu(x)
                started.set()
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        print(started.wait())
    """)
    assert output == "True"


def test_ctrl_c_stops_a_huge_call():
    output = run_python("""
        import signal
        x, one = np.broadcast_to(1.0, (2_000_000, 2_000_000)), np.ones(2_000_000)
        op = ew.parse("sin(a * b * c)")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 1.5)
        try:
            op.backward(x, one, 2.0, grad=1.0, wrt="c")
        except KeyboardInterrupt:
            print(ew.relu(one).sum())
    """)
    assert output == "2000000.0"


def test_the_thread_limit_comes_from_the_environment(monkeypatch):
    for name in ("ELTWISE_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    code = "print(ew.get_num_threads())"
    assert run_python(code, OMP_NUM_THREADS="5,2") == "5"
    assert run_python(code, OMP_NUM_THREADS="5", ELTWISE_NUM_THREADS="3") == "3"
    if hasattr(os, "sched_setaffinity"):
        one_cpu = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        assert run_python(one_cpu + code) == "1"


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


COUNT_COMPILES = """
    from eltwise.backends.cpu import jit
    compiles, real = [], jit.compile_object
    jit.compile_object = lambda *args: compiles.append(1) or real(*args)
    print(ew.parse("x * x + 1")(np.float32(3)), len(compiles))
"""


def test_the_disk_cache_serves_a_new_process_and_mends_itself(tmp_path):
    def run():
        return run_python(COUNT_COMPILES, ELTWISE_CACHE_DIR=str(tmp_path / "cache"))

    assert [run(), run()] == ["10.0 3", "10.0 0"]
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0
    truncated, flipped, shared = sorted((tmp_path / "cache").iterdir())
    truncated.write_bytes(truncated.read_bytes()[:100])
    content = bytearray(flipped.read_bytes())
    content[200] ^= 1
    flipped.write_bytes(content)
    shared.chmod(0o666)
    assert [run(), run()] == ["10.0 3", "10.0 0"]


def test_an_unusable_cache_folder_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(COUNT_COMPILES, ELTWISE_CACHE_DIR=str(tmp_path / "file")) == "10.0 3"


def test_eight_processes_compile_one_kernel(tmp_path):
    environment = os.environ | {"ELTWISE_CACHE_DIR": str(tmp_path)}
    command = python_command(COUNT_COMPILES)
    children = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(8)
    ]
    assert {child.communicate(timeout=120)[0].split()[0] for child in children} == {b"10.0"}
    assert len(list(tmp_path.iterdir())) == 3

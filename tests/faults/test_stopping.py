"""Exit and Ctrl-C, at the worst moments."""

from tests.faults.scripts import run_script
from tests.helpers import run_python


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


def test_an_exit_handler_can_wait_for_a_thread_that_compiles():
    """As one that drains a queue does. It was registered first, so it runs after eltwise's."""
    output = run_script("""
        import atexit, queue, threading
        jobs = queue.Queue()
        atexit.register(lambda: (jobs.put("x + 1"), jobs.join()))
        import eltwise as ew
        def serve():
            print(ew.parse(jobs.get())(1.0))
            jobs.task_done()
        threading.Thread(target=serve, daemon=True).start()
    """)
    assert output == "2.0"


def test_the_interpreter_exits_cleanly_during_a_compile():
    output = run_python("""
        import itertools, threading
        started = threading.Event()
        def compile_forever():
            for n in itertools.count(1):
                ew.parse(f"tan(erfinv(x)) ** {n}.5")(np.ones(9))
                started.set()
        threading.Thread(target=compile_forever, daemon=True).start()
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


def test_ctrl_c_anywhere_in_a_first_call_leaves_the_op_usable():
    output = run_python("""
        import signal, sys
        from concurrent.futures import ThreadPoolExecutor
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        sys.unraisablehook = lambda _: None  # Python drops an interrupt that meets a finaliser
        x, interrupts = np.arange(1000.0), 0
        for n in range(40):
            op = ew.fuse(lambda x, n: x * x + n, static="n")
            try:
                signal.setitimer(signal.ITIMER_PROF, 0.0005 * (n + 1))
                op(x, n), op.backward(x, n, grad=x)
                signal.setitimer(signal.ITIMER_PROF, 0)
            except KeyboardInterrupt:
                interrupts += 1
            with ThreadPoolExecutor(1) as other:  # which would hang on a lock left held
                assert (other.submit(op, x, n).result() == x * x + n).all()
            assert (op.backward(x, n, grad=x)[0] == 2 * x * x).all()
        print(interrupts)
    """)
    assert int(output) > 0


def test_ctrl_c_at_any_moment_inside_llvm():
    output = run_python("""
        import gc, random, signal, sys, time
        from concurrent.futures import ThreadPoolExecutor
        from eltwise.backends.cpu import jit
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: None
        jit.disk.cached = lambda key, compile: compile()

        def load():
            start = time.perf_counter()
            jit.Library("empty", lambda: "define void @f() { ret void }", ["f"])
            return time.perf_counter() - start

        seconds, interrupts = min(load() for _ in range(5)), []
        random.seed(0)
        for _ in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, seconds))
                load()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt as interrupt:
                interrupts.append(interrupt)  # and so its frames, as a notebook would
        count = len(interrupts)
        del interrupts
        gc.collect()
        with ThreadPoolExecutor(1) as other:
            other.submit(load).result()
        print(count)
    """)
    assert int(output) > 100

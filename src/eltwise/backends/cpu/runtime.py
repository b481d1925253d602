"""`run(launch, slots, team)`: the native function that carries out a launch, and its threads."""

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from eltwise.backends.cpu import threads
from eltwise.backends.cpu.float_mode import default_mode
from eltwise.backends.cpu.ir import WORD, Module, Value
from eltwise.backends.cpu.jit import Library, keep_forever, python_api
from eltwise.backends.cpu.target import Target, host
from eltwise.errors import ArgumentError
from eltwise.locking import COMPILE_LOCK

_FIRST_PROCESS = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags
_openmp: dict[int, int] = {}  # the pool's words for a borrowed runtime
_pools: "list[ctypes.Array[ctypes.c_int64]]" = []  # the one pool, once it is loaded


class LaunchHeader(NamedTuple):
    """The first words of a launch. The kernel's parameters follow."""

    kernel: int
    tasks: int
    most_threads: int
    tasks_per_slice: int  # Ctrl-C is noticed between slices
    releases_gil: int


def runtime_source(target: Target) -> str:
    """`run` is called with the GIL held, and returns nonzero if a signal handler has raised."""
    module = Module()
    threads.define_pool(module, target)
    function = module.define("run", "i32", "ptr", "ptr", "i64")
    launch, slots, team = function.args
    word = LaunchHeader(*range(len(LaunchHeader._fields)))
    tasks, releases_gil = launch[word.tasks], launch[word.releases_gil].ne(0)
    with function.range(0, tasks, launch[word.tasks_per_slice]) as first:
        state = function.variable(Value(function, "ptr", "null"))
        with function.when(first > 0):
            status = function.call("PyErr_CheckSignals", "i32")
            with function.when(status.ne(0)):
                function.ret(status)
        with function.when(releases_gil):
            state.value = function.call("PyEval_SaveThread", "ptr")
        with default_mode(function, target):
            kernel, parameters = launch.at(word.kernel).load("ptr"), launch.at(len(word))
            last = (first + launch[word.tasks_per_slice]).min(tasks)
            work = (kernel, parameters, slots, first, last)
            function.call("share", "void", *work, launch[word.most_threads], team)
        with function.when(releases_gil):
            function.call("PyEval_RestoreThread", "void", state.value)
    function.ret(Value(function, "i32", "0"))
    return str(module)


@cache
def load() -> Library:
    """Call this under the compile lock."""
    limit = _default_threads()
    names = (*threads.PYTHON_API, "PyErr_CheckSignals", "PyEval_SaveThread", "PyEval_RestoreThread")
    library = Library(
        "runtime", lambda: runtime_source(host()), ["run", "pool"], python_api(*names)
    )
    keep_forever(library)
    pool = _pool_words(library)
    pool[threads.LIMIT] = limit
    _pools.append(pool)
    _lend_openmp()

    def forget_workers() -> None:
        """The OpenMP runtime is forgotten too, since it would wait for its lost threads."""
        limit = pool[threads.LIMIT]
        ctypes.memset(pool, 0, threads.POOL_WORDS * WORD)
        pool[threads.LIMIT] = limit

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget_workers)
    return library


def _pool_words(library: Library) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * threads.POOL_WORDS).from_address(library.addresses["pool"])


def _default_threads() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    own = os.environ.get("ELTWISE_NUM_THREADS", "").strip()
    if own and not (own.isdecimal() and int(own) > 0):
        raise ArgumentError(f"ELTWISE_NUM_THREADS is {own!r}; set it to a whole number from 1 up.")
    # OpenMP's variable may list one count for each level of nesting, and is not ours to police.
    chosen = own or os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min((int(chosen) if chosen.isdecimal() else 0) or allowed or 1, threads.MAX_THREADS)


def borrow_openmp(runtime: ctypes.CDLL) -> None:
    """Run calls that bring a team size on this OpenMP runtime, if it has GNU's entry points.

    It is called during an import, which the holder of the compile lock may be waiting for.
    """
    entries = {
        threads.OPENMP_THREAD_NUMBER: "omp_get_thread_num",
        threads.OPENMP_PARALLEL: "GOMP_parallel",
    }
    if all(hasattr(runtime, name) for name in entries.values()):
        for word, name in entries.items():
            _openmp[word] = ctypes.cast(runtime[name], ctypes.c_void_p).value or 0
        _lend_openmp()


def _lend_openmp() -> None:
    if _pools and _openmp and not _is_forked():
        for word, address in _openmp.copy().items():
            _pools[0][word] = address


def _is_forked() -> bool:
    """Linux can tell even if the fork came before eltwise was imported."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        flags = 0
    return os.getpid() != _FIRST_PROCESS or bool(flags & _FORKED_WITHOUT_EXEC)


def get_num_threads() -> int:
    with COMPILE_LOCK:
        return int(_pool_words(load())[threads.LIMIT])


def set_num_threads(count: int) -> None:
    with COMPILE_LOCK:
        _pool_words(load())[threads.LIMIT] = min(count, threads.MAX_THREADS)

"""The thread pool, as generated code. Its workers never touch the interpreter.

Each thread has a range of tiles. It takes from the front of its own, so that a repeated call finds
its data in the same core's cache, and then steals from the back of the others'. The caller waits
for tiles and never for threads: a worker that is asleep or descheduled costs nothing but its help.
A worker reads the job only after it has claimed tiles, which is what keeps that job alive.

A host with an OpenMP team of its own lends it instead. Its threads spin between its operations, so
they are ready at once, and a second set of threads would have to fight them for the cores.
"""

from eltwise.backends.cpu.float_mode import default_mode, set_default_mode
from eltwise.backends.cpu.ir import WORD, Function, Module, Operand, Value
from eltwise.backends.cpu.target import Target

MAX_THREADS = 256
PYTHON_API = (
    "PyThread_start_new_thread",
    "PyThread_allocate_lock",
    "PyThread_acquire_lock",
    "PyThread_acquire_lock_timed",
    "PyThread_release_lock",
)

# The pool's words. What different threads write is a cache line pair apart.
_LINE = 16
LIMIT, _BUSY, _WORKERS, OPENMP_PARALLEL, OPENMP_THREAD_NUMBER = range(5)
_KERNEL, _PARAMETERS, _SLOTS, _FIRST, _WIDTH = range(_LINE, _LINE + 5)
_DONE = 2 * _LINE
_THREADS = 3 * _LINE
_RANGE, _ASLEEP, _LOCK = 0, 1, 2  # within a thread's line; a range is next << 32 | end
POOL_WORDS = _THREADS + MAX_THREADS * _LINE

_SPINS_BEFORE_SLEEP = 4_000  # about 0.1 ms: longer would starve other libraries' threads
_NAP_MICROSECONDS = 50
_LOW_HALF = (1 << 32) - 1


def define_pool(module: Module, target: Target) -> None:
    """Define `share(kernel, parameters, slots, first, last, most_threads, team)` and `pool`.

    `team` is the size of the host's OpenMP team, or 0 for the pool's own threads and limit.
    """
    _define_work(module.define("work", "void", "i64"))
    _define_worker(module.define("worker", "void", "ptr"), target)
    _define_team_member(module.define("team_member", "void", "ptr"), target)
    _define_share(
        module.define("share", "void", "ptr", "ptr", "ptr", "i64", "i64", "i64", "i64"), target
    )


def _pool(function: Function) -> Value:
    definition = f"global [{POOL_WORDS} x i64] zeroinitializer, align 128"
    return function.module.data(function, "pool", definition)


def _line(function: Function, thread: Operand) -> Value:
    return _pool(function).at(thread * _LINE + _THREADS)


def _read(address: Value) -> Value:
    return address.function.emit("i64", f"load atomic i64, {address} seq_cst, align {WORD}")


def _update(address: Value, operation: str, value: Operand) -> Value:
    function = address.function
    return function.emit("i64", f"atomicrmw {operation} {address}, {function.word(value)} seq_cst")


def _write(address: Value, value: Operand) -> None:
    function = address.function
    function.do(f"store atomic {function.word(value)}, {address} release, align {WORD}")


def _remaining(span: Value) -> Value:
    return (span & _LOW_HALF) - (span >> 32)


def _int(function: Function, value: int) -> Value:
    return Value(function, "i32", str(value))


def _pause(function: Function, target: Target) -> None:
    if target.is_x86:
        function.call("llvm.x86.sse2.pause", "void")
    else:
        function.call("llvm.aarch64.isb", "void", _int(function, 15))


def _define_work(function: Function) -> None:
    """Claim and compute tiles until none is left anywhere."""
    (me,), pool = function.args, _pool(function)
    done = function.variable(0)
    width = _read(pool.at(_WIDTH))
    with function.range(0, width) as distance, function.loop() as proceed_if:
        address = _line(function, (me + distance) % width).at(_RANGE)
        span = _read(address)
        proceed_if(_remaining(span) > 0)
        count, is_mine = (_remaining(span) + 1) >> 1, distance.eq(0)
        rest = is_mine.select(span + (count << 32), span - count)
        swap = function.emit("{i64, i1}", f"cmpxchg {address}, {span}, {rest} seq_cst seq_cst")
        with function.when(function.emit("i1", f"extractvalue {swap}, 1")):
            first = pool[_FIRST] + is_mine.select(span >> 32, rest & _LOW_HALF)
            kernel, *operands = (
                pool.at(word).load("ptr") for word in (_KERNEL, _PARAMETERS, _SLOTS)
            )
            function.call(kernel, "void", *operands, first, first + count)
            done.value += count
    with function.when(done.value > 0):
        _update(pool.at(_DONE), "add", done.value)


def _define_worker(function: Function, target: Target) -> None:
    (line,) = function.args
    me = (line.cast("ptrtoint", "i64") - _line(function, 0).cast("ptrtoint", "i64")) // (
        _LINE * WORD
    )
    set_default_mode(function, target)
    spins = function.variable(0)

    def has_work() -> Value:
        return _remaining(_read(line.at(_RANGE))) > 0

    with function.loop():
        with function.when(has_work()):
            function.call("work", "void", me)
            spins.value = 0
        _pause(function, target)
        spins.value += 1
        with function.when(spins.value > _SPINS_BEFORE_SLEEP):
            _update(line.at(_ASLEEP), "xchg", 1)
            # Whoever clears the flag decides: a caller that does so also releases the lock.
            must_wait = function.variable(1)
            with function.when(has_work()):
                must_wait.value = _update(line.at(_ASLEEP), "xchg", 0) ^ 1
            with function.when(must_wait.value.ne(0)):
                lock = line.at(_LOCK).load("ptr")
                function.call("PyThread_acquire_lock", "i32", lock, _int(function, 1))
            spins.value = 0


def _define_team_member(function: Function, target: Target) -> None:
    me = function.call(_pool(function).at(OPENMP_THREAD_NUMBER).load("ptr"), "i32")
    with default_mode(function, target):
        function.call("work", "void", me.cast("zext", "i64"))


def _define_share(function: Function, target: Target) -> None:
    kernel, parameters, slots, first, last, most_threads, team = function.args
    pool, tasks = _pool(function), last - first
    wanted = most_threads.min(tasks).min((team > 0).select(team.min(MAX_THREADS), pool[LIMIT]))
    # One job at a time: a second caller has a core of its own, and simply computes there.
    with function.when(wanted > 1), function.when(_update(pool.at(_BUSY), "xchg", 1).eq(0)):
        for word, value in zip((_KERNEL, _PARAMETERS, _SLOTS, _FIRST), function.args, strict=False):
            pool[word] = value
        parallel = pool.at(OPENMP_PARALLEL).load("ptr")

        def with_team() -> None:
            _deal(function, tasks, wanted)
            member, null = Value(function, "ptr", "@team_member"), Value(function, "ptr", "null")
            # The whole team, or the runtime would stop threads only to start them again.
            function.call(
                parallel, "void", member, null, team.cast("trunc", "i32"), _int(function, 0)
            )

        def with_workers() -> None:
            width = wanted.min(_start_workers(function, wanted - 1) + 1)
            _deal(function, tasks, width)
            _wake(function, width)
            function.call("work", "void", 0)

        function.either((team > 0) & parallel.ne(0), with_team, with_workers)
        _wait_for(function, tasks, target)
        _write(pool.at(_BUSY), 0)
        function.ret()
    function.call(kernel, "void", parameters, slots, first, last)


def _deal(function: Function, tasks: Value, width: Value) -> None:
    pool = _pool(function)
    _write(pool.at(_WIDTH), width)
    _write(pool.at(_DONE), 0)
    with function.range(0, width) as thread:
        span = ((tasks * thread // width) << 32) | (tasks * (thread + 1) // width)
        _write(_line(function, thread).at(_RANGE), span)


def _wake(function: Function, width: Value) -> None:
    function.do("fence seq_cst")
    with function.range(1, width) as thread:
        line = _line(function, thread)
        asleep = line.at(_ASLEEP)
        with function.when(_read(asleep).ne(0)), function.when(_update(asleep, "xchg", 0).ne(0)):
            function.call("PyThread_release_lock", "void", line.at(_LOCK).load("ptr"))


def _start_workers(function: Function, wanted: Value) -> Value:
    """How many workers there are, after trying to bring them up to the wanted number."""
    pool = _pool(function)
    with function.loop() as proceed_if:
        proceed_if(pool[_WORKERS] < wanted)
        line = _line(function, pool[_WORKERS] + 1)
        for owner in (_line(function, 0), line):
            with function.when(owner.at(_LOCK).load("ptr").eq(0)):
                lock = function.call("PyThread_allocate_lock", "ptr")
                proceed_if(lock.ne(0))
                function.call("PyThread_acquire_lock", "i32", lock, _int(function, 1))
                owner[_LOCK] = lock
        worker = Value(function, "ptr", "@worker")
        # An `unsigned long`, which has 32 bits on Windows; all ones means failure.
        identifier = function.call("PyThread_start_new_thread", "i32", worker, line)
        proceed_if(identifier.ne(-1))
        pool[_WORKERS] += 1
    return pool[_WORKERS]


def _wait_for(function: Function, tasks: Value, target: Target) -> None:
    spins = function.variable(0)
    with function.loop() as proceed_if:
        proceed_if(_read(_pool(function).at(_DONE)).ne(tasks))
        _pause(function, target)
        spins.value += 1
        # A worker that holds tiles may be waiting for this very core. Nobody releases this lock.
        lock = _line(function, 0).at(_LOCK).load("ptr")
        with function.when((spins.value > _SPINS_BEFORE_SLEEP) & lock.ne(0)):
            nap = (lock, _NAP_MICROSECONDS, _int(function, 0))
            function.call("PyThread_acquire_lock_timed", "i32", *nap)

"""Times calls in turns, so that a change in the machine's speed reaches all of them alike."""

import contextlib
import gc
import os
import statistics
import threading
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from time import perf_counter, process_time, sleep
from typing import Any, NamedTuple

import numpy as np

Call = Callable[[], Any]

_WARM_SECONDS = 0.002
_TURN_SECONDS = 0.004
_BATCH_SECONDS = 50e-6  # long enough for the clock's own cost not to count
_COLD_START_IS_NEGLIGIBLE = 0.5  # in a call this long
_LONGEST_IDLE_WAIT = 0.05
_HOPELESS = 3  # times the fastest in the league
_LONGEST_STALL = 0.05  # by which one turn can mislead
_ATTEMPTS = 2
_TOLERATED_LOAD = 0.1  # of one CPU
_CLOCK_SLACK = 0.03  # the system counts CPU time in ticks
_THREADS, _CPU_TIMES = Path("/proc/self/task"), Path("/proc/stat")


class Timing(NamedTuple):
    turns: dict[str, list[float]]  # seconds per call
    disturbed: bool


def keep_freed_memory() -> None:
    """Spares the peers the page faults that a long-running program would not have either.

    glibc keeps freed blocks up to the largest size yet freed, 32 MiB at most.
    """
    np.empty(31 << 20, np.uint8)


def interleave(
    calls: Mapping[str, Call], rounds: int, leagues: Collection[Collection[str]] = ()
) -> Timing:
    """Each call's time in every round. Make each call once beforehand, so that it is compiled.

    In a league only the fastest matters, so the hopeless ones soon sit out.

    If other processes took CPU time meanwhile, it is all done again. They would flatter us: an
    OpenMP team that lacks one of its cores stalls for milliseconds, and our threads do not.
    """
    for _ in range(_ATTEMPTS):
        start, others = perf_counter(), _seconds_of_other_processes()
        turns = _play(calls, rounds, leagues)
        taken = _seconds_of_other_processes() - others - _CLOCK_SLACK
        if taken <= _TOLERATED_LOAD * (perf_counter() - start):
            return Timing(turns, disturbed=False)
    return Timing(turns, disturbed=True)


def _play(
    calls: Mapping[str, Call], rounds: int, leagues: Collection[Collection[str]]
) -> dict[str, list[float]]:
    turns: dict[str, list[float]] = {name: [] for name in calls}
    playing = list(calls)
    gc.disable()
    try:
        for played in range(1, rounds + 1):
            for name in playing:
                _wait_until_idle()
                turns[name].append(_turn(calls[name]))
            playing.append(playing.pop(0))
            for league in filter(None, leagues):
                limit = _HOPELESS * min(statistics.median(turns[name]) for name in league)
                limit += _LONGEST_STALL if played == 1 else 0
                playing = [n for n in playing if n not in league or min(turns[n]) <= limit]
    finally:
        gc.enable()
    return turns


def _turn(call: Call) -> float:
    """The median over a few milliseconds, once the call's threads are awake and its data cached."""
    start, warm_calls = perf_counter(), 0
    while (elapsed := perf_counter() - start) < _WARM_SECONDS or not warm_calls:
        call()
        warm_calls += 1
    if elapsed > _COLD_START_IS_NEGLIGIBLE:
        return elapsed / warm_calls
    batch = range(1 + int(_BATCH_SECONDS * warm_calls / elapsed))
    samples: list[float] = []
    while sum(samples) < _TURN_SECONDS:
        start = perf_counter()
        for _ in batch:
            call()
        samples.append(perf_counter() - start)
    return statistics.median(samples) / len(batch)


def _wait_until_idle() -> None:
    """Worker threads spin for a while after a call, and would take a core from the next one."""
    deadline = perf_counter() + _LONGEST_IDLE_WAIT
    while perf_counter() < deadline and (not _THREADS.exists() or _another_thread_runs()):
        sleep(0.001)


def _another_thread_runs() -> bool:
    for thread in _THREADS.iterdir():
        if int(thread.name) != threading.get_native_id():
            with contextlib.suppress(OSError):  # it may just have ended
                if (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                    return True
    return False


def _seconds_of_other_processes() -> float:
    """On the CPUs that we may use, from an arbitrary start. Only Linux tells."""
    if not _CPU_TIMES.exists():
        return 0.0
    allowed = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    lines = (line.split() for line in _CPU_TIMES.read_text().splitlines())
    ticks = sum(sum(map(int, fields[1:4])) for fields in lines if fields[0] in allowed)
    times = os.times()
    own = process_time() + times.children_user + times.children_system
    return ticks / os.sysconf("SC_CLK_TCK") - own

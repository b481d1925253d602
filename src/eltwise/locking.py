"""Keeps tracing, planning and compiling safe from threads, forks, exit and Ctrl-C.

Repeated calls need none of it.
"""

import _thread
import atexit
import os
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

COMPILE_LOCK = threading.RLock()

# Repeated calls borrow references, and the pool reads reference counts.
if not getattr(sys, "_is_gil_enabled", lambda: True)():
    raise ImportError("eltwise needs the GIL. Start this Python with PYTHON_GIL=1.")


def uninterrupted(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes Ctrl-C wait for the function, by keeping it off the thread that handles signals.

    An exception at the wrong moment makes llvmlite free an object twice, or keep its own lock.
    """

    @wraps(function)
    def shielded(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if threading.get_ident() != threading.main_thread().ident:
            return function(*args, **kwargs)
        outcome: dict[str, Any] = {}
        running = threading.Lock()

        def run() -> None:
            try:
                outcome["result"] = function(*args, **kwargs)
            except BaseException as error:  # noqa: BLE001 - the caller raises it
                outcome["error"] = error
            running.release()

        running.acquire()
        try:
            _thread.start_new_thread(run, ())
        except RuntimeError:  # no thread can start at exit, or past the system's limit
            run()
        finally:
            try:
                running.acquire()
            finally:
                if not outcome:
                    running.acquire()
        if "error" in outcome:
            raise outcome.pop("error")
        return outcome["result"]  # type: ignore[no-any-return]

    return shielded


class _LockAtExit:
    """LLVM's static objects are destroyed at exit, so no daemon thread may be compiling by then.

    Other exit handlers may wait for threads that still compile, so the lock is taken only when
    `atexit` lets go of this one, which is after all of them have run.
    """

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:  # and not just cleared, as multiprocessing does in a child
            COMPILE_LOCK.acquire()


atexit.register(_LockAtExit())

# A child forked in the middle of a compile would inherit LLVM's locks with nobody to release them.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILE_LOCK.acquire,
        after_in_parent=COMPILE_LOCK.release,
        after_in_child=COMPILE_LOCK.release,
    )

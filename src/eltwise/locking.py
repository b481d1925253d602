"""The one lock around tracing, planning and compiling. Repeated calls never take it."""

import atexit
import os
import sys
import threading
import warnings

COMPILE_LOCK = threading.RLock()

# Repeated calls borrow references, and the pool reads reference counts.
if not getattr(sys, "_is_gil_enabled", lambda: True)():
    warnings.warn(
        "eltwise relies on the GIL. To call it from several threads, set PYTHON_GIL=1.",
        RuntimeWarning,
        stacklevel=1,
    )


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

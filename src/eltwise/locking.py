"""The one lock around tracing, planning and compiling. Repeated calls never take it."""

import atexit
import os
import threading

COMPILE_LOCK = threading.RLock()

# LLVM's static objects are destroyed at exit, so a daemon thread must not be compiling by then.
atexit.register(COMPILE_LOCK.acquire)

# A child forked in the middle of a compile would inherit LLVM's locks with nobody to release them.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILE_LOCK.acquire,
        after_in_parent=COMPILE_LOCK.release,
        after_in_child=COMPILE_LOCK.release,
    )

"""The one lock around tracing, planning and compiling. Repeated calls never take it."""

import os
import threading

COMPILE_LOCK = threading.RLock()

# A child forked in the middle of a compile would inherit LLVM's locks with nobody to release them.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILE_LOCK.acquire,
        after_in_parent=COMPILE_LOCK.release,
        after_in_child=COMPILE_LOCK.release,
    )

"""Workloads that never repeat. `python -m tests.faults.growth NAME STEPS` prints, for a second
stretch of that many steps, how many bytes, Python objects and mappings it left behind."""

import ctypes
import functools
import gc
import sys
from pathlib import Path

import numpy as np

import eltwise as ew
from eltwise.backends.cpu import jit, launch

MEMORY = np.arange(4096, dtype=np.float32)
scaled = ew.fuse(lambda x, b, scale: ew.relu(x * scale + b))


def calls(step):
    """A new number every time, and a shape that comes again only after it has been forgotten."""
    rows, columns = step % 61 + 1, step % 67 + 1
    x, b = MEMORY[: rows * columns].reshape(rows, columns), MEMORY[:columns]
    if step % 4:
        assert scaled(x, b, step)[-1, -1] == x[-1, -1] * np.float32(step) + b[-1]
    else:
        assert scaled.backward(x + 1, b, step + 1, grad=x)[1][0] == x[:, 0].sum()


def formulas(step):
    assert ew.parse(f"x + {step}")(MEMORY)[1] == step + 1


def loads(step):
    """The same with kernels from the disk cache, and few of them kept, which is far quicker."""
    if step == 0:
        launch._load = functools.lru_cache(4)(launch._load.__wrapped__)
    formulas(step % 16)


class _MallocTotals(ctypes.Structure):
    _fields_ = (("words", ctypes.c_size_t * 10),)


def in_use():
    ew.release_memory()
    gc.collect()
    jit._unload_unused()  # which would otherwise wait for the next kernel
    totals = ctypes.CDLL(None).mallinfo2
    totals.restype = _MallocTotals
    words = totals().words
    mapped, from_heap = words[4], words[7]
    mappings = Path("/proc/self/maps").read_text().count("\n")
    return np.array([mapped + from_heap, sys.getallocatedblocks(), mappings])


if __name__ == "__main__":
    work, steps = globals()[sys.argv[1]], int(sys.argv[2])
    after = []
    for first in (0, steps):
        for step in range(first, first + steps):
            work(step)
        after.append(in_use())
    print(*after[1] - after[0])

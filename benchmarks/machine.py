"""Puts every library on the same footing, and describes what a run was made on."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

import numexpr
import numpy as np
import torch

import eltwise as ew
from benchmarks.peers import jax_jit, pytorch
from eltwise.backends.cpu.target import host

_PACKAGES = ("eltwise", "llvmlite", "numpy", "scipy", "numexpr", "torch", "jax")


def threads() -> int:
    """XLA takes every CPU that it may and has no setting for it. Use `taskset` to allow fewer."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def prepare() -> None:
    pytorch.configure()
    jax_jit.configure()
    for library in (ew, torch, numexpr):
        library.set_num_threads(threads())
    # glibc keeps freed blocks up to the largest size yet freed, 32 MiB at most. Freeing one now
    # spares the peers the page faults that a long-running program would not have either.
    np.empty(31 << 20, np.uint8)


def description() -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    vectors = f"{host().vector_bytes * 8}-bit vectors"
    python = f"Python {platform.python_version()}"
    return f"{_processor()}, {vectors}, {threads()} threads; {python}, {versions}"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()

"""Puts every library on the same footing, and describes what a run was made on."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

import numexpr
import torch

import eltwise as ew
from benchmarks.peers import pytorch
from eltwise.backends.cpu.target import host
from eltwise.cli.peers import configure_jax
from eltwise.cli.timing import keep_freed_memory

_PACKAGES = ("eltwise", "llvmlite", "numpy", "scipy", "numexpr", "torch", "jax")


def threads() -> int:
    """XLA takes every CPU that it may and has no setting for it. Use `taskset` to allow fewer."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def prepare() -> None:
    pytorch.configure()
    configure_jax()
    for library in (ew, torch, numexpr):
        library.set_num_threads(threads())
    keep_freed_memory()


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

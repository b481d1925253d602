"""Show the devices, threads, array libraries and kernel cache."""

import argparse
import importlib.util
import platform
from importlib import metadata

import eltwise
from eltwise.backends import cache
from eltwise.backends.cpu.target import host
from eltwise.cli.text import columns, counted, listed

_REQUIRED = ("numpy", "llvmlite")
_HOSTS = ("torch", "jax", "cupy", "pyopencl", "dask", "xarray", "pandas")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear-cache", action="store_true", help="delete the compiled kernels, and nothing else"
    )


def execute(arguments: argparse.Namespace) -> None:
    if arguments.clear_cache:
        print(f"Deleted {_amount(cache.clear())} from {cache.directory()}.")
        return
    hosts = [name for name in _HOSTS if importlib.util.find_spec(name)]
    python = f"Python {platform.python_version()}"
    rows = {
        "eltwise": f"{eltwise.__version__}, on {listed([python, *map(_version, _REQUIRED)])}",
        "processor": str(host()),
        "threads": str(eltwise.get_num_threads()),
        "devices": listed(eltwise.devices()),
        "hosts": listed(list(map(_version, hosts))),
        "cache": f"{_amount(cache.usage())} in {cache.directory()}",
    }
    print(columns(list(rows.items())))


def _version(package: str) -> str:
    """Without importing it, which would take seconds."""
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:  # CuPy's wheels are named after their CUDA
        return package


def _amount(usage: cache.Usage) -> str:
    return f"{counted(usage.kernels, 'kernel')} ({usage.size / 1e6:.1f} MB)"

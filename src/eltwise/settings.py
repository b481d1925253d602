"""What can be asked and set for the whole process."""

import numbers

from eltwise.arrays.places import device_names
from eltwise.backends.cpu import runtime
from eltwise.errors import ArgumentError


def devices() -> list[str]:
    """The names of the devices that kernels can run on: "cpu", "cuda:0", "opencl:0", ..."""
    return device_names()


def get_num_threads() -> int:
    """The most threads that one call uses."""
    return runtime.get_num_threads()


def set_num_threads(n: int) -> None:
    """Limit the threads that one call uses. Results do not depend on it.

    The default is ELTWISE_NUM_THREADS, else OMP_NUM_THREADS, else the CPUs that are allowed.
    """
    if not isinstance(n, numbers.Integral) or n < 1:
        raise ArgumentError(f"set_num_threads: `n` is {n!r}. Pass a whole number from 1 up.")
    runtime.set_num_threads(int(n))

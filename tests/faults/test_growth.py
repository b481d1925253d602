"""A long-running program's memory stays bounded. ELTWISE_TEST_LONG=1 adds ten minutes of it."""

import ctypes
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc"
)
long = pytest.mark.skipif(not os.environ.get("ELTWISE_TEST_LONG"), reason="ELTWISE_TEST_LONG unset")
LEAKED_BY_LLVMLITE = 2_000  # bytes of each compile's pass builder, which it never frees


@pytest.mark.parametrize(
    ("workload", "steps"),
    [
        ("calls", 4087),  # one round of its shapes
        ("loads", 1024),
        pytest.param("calls", 123 * 4087, marks=long),
        pytest.param("formulas", 2560, marks=long),
    ],
)
def test_once_the_caches_are_full_nothing_grows(workload, steps):
    command = [sys.executable, "-m", "tests.faults.growth", workload, str(steps)]
    size, objects, mappings = map(int, subprocess.check_output(command, cwd=ROOT).split())
    print(
        f"\n{steps:,} more {workload} left {size:,} bytes, {objects} objects, {mappings} mappings"
    )
    assert size < 2_000_000 + (steps * LEAKED_BY_LLVMLITE if workload == "formulas" else 0)
    assert objects < 1000
    assert mappings < 100

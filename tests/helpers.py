"""What several test files share."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import eltwise as ew

ROOT = Path(__file__).parent.parent


@ew.fuse
def snake(x, alpha):
    return x + ew.sin(alpha * x) ** 2 / alpha


def normal(rng, *shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def python_command(code):
    return [sys.executable, "-c", "import numpy as np, eltwise as ew\n" + textwrap.dedent(code)]


def run_python(code, **environment):
    """The output of a fresh interpreter, which must end well and soon."""
    done = subprocess.run(
        python_command(code),
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def lasting_threads():
    """This process's threads, without that of a compile, which takes a moment to end."""
    import psutil  # which the checks on a GPU do without

    counts = []
    for _ in range(25):
        time.sleep(0.02)
        counts.append(psutil.Process().num_threads())
    return min(counts)

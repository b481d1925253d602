"""No byte outside an array is touched, whatever its layout."""

import os
import signal
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")
SEEDS = int(os.environ.get("ELTWISE_TEST_SEEDS", "150"))
BATCH = 500


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_random_layouts_between_guard_pages(first):
    done = python("-m", "tests.faults.guards", str(first), str(min(first + BATCH, SEEDS)))
    assert done.returncode == 0, f"seed {done.stdout.split()[-1:]}: {done.stderr}"


@pytest.mark.parametrize(("at_end", "step"), [(True, 4), (False, -4)])
def test_a_planted_overrun_of_one_element_is_caught(at_end, step):
    code = f"""if True:
        import resource
        from tests.faults.guards import ew, guarded_bytes, np
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        x = guarded_bytes(4, {at_end}).view("f4")
        print(ew.greater(x, 0), flush=True)
        ew.greater(np.lib.stride_tricks.as_strided(x, (2,), ({step},)), 0)
    """
    done = python("-c", code)
    assert done.stdout == "[ True]\n"
    assert -done.returncode in (signal.SIGSEGV, signal.SIGBUS)

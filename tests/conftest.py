import os

import numpy as np
import pytest

import eltwise as ew
from eltwise.backends.cpu import launch


@pytest.fixture(scope="session", autouse=True)
def _private_kernel_cache(tmp_path_factory):
    """Tests compile from scratch, and leave the user's cache alone."""
    os.environ["ELTWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("kernels"))


def pytest_terminal_summary(terminalreporter):
    reasons = {report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])}
    for reason in sorted(reasons):
        terminalreporter.line(reason)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def threads():
    """Sets the thread limit for one test."""
    before = ew.get_num_threads()
    yield ew.set_num_threads
    ew.set_num_threads(before)


@pytest.fixture
def kernels_loaded():
    """Counts the kernels that have been loaded since the test began."""
    before = launch._load.cache_info().misses
    return lambda: launch._load.cache_info().misses - before

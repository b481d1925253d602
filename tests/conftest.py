import os

import numpy as np
import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_kernel_cache(tmp_path_factory):
    """Tests compile from scratch, and leave the user's cache alone."""
    os.environ["ELTWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)

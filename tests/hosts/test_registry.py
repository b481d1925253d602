import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, run_python


@pytest.mark.parametrize("first", ["eltwise", "threadpoolctl"])
def test_threadpoolctl_sees_and_limits_the_threads_before_any_call(first):
    code = f"""if True:
        import {first}, eltwise as ew, numpy as np, threadpoolctl
        from tests.helpers import lasting_threads as threads
        with threadpoolctl.threadpool_limits(1):
            before = threads()
            ew.sin(np.ones(1 << 21))
            print(ew.get_num_threads(), threads() - before)
        pools = threadpoolctl.threadpool_info()
        print([pool["num_threads"] for pool in pools if pool["user_api"] == "eltwise"])
    """
    environment = os.environ | {"ELTWISE_NUM_THREADS": "3"}
    command = [sys.executable, "-c", code]
    output = subprocess.check_output(command, cwd=ROOT, env=environment, timeout=120)
    assert output.decode().splitlines() == ["1 0", "[3]"]


def test_no_host_is_imported_unasked():
    libraries = "{'threadpoolctl', 'dask', 'pandas', 'xarray', 'jax'}"
    assert (
        run_python(f"import sys; ew.exp([1.0]); print({libraries} & set(sys.modules))") == "set()"
    )


def test_the_outer_library_takes_the_call_even_if_it_was_imported_last():
    code = """
        import dask.array as da
        lazy = ew.exp(da.ones(2))
        import xarray as xr
        print(type(ew.add(lazy, xr.DataArray([1.0, 2.0]))).__name__)
    """
    assert run_python(code) == "DataArray"

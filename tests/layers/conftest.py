import pytest

import eltwise as ew


@pytest.fixture(params=ew.devices())
def context(request):
    return ew.Context(request.param)

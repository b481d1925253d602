import pytest

from tests.pytorch.distributed import ranks


@pytest.fixture(scope="package", autouse=True)
def _ranks(tmp_path_factory):
    ranks.current.append(ranks.Ranks(tmp_path_factory.mktemp("ranks")))
    yield
    ranks.current.pop().stop()

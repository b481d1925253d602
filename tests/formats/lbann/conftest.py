import pytest


@pytest.fixture
def file(tmp_path):
    """Makes a file of some text or bytes."""

    def make(contents, name=None):
        is_text = isinstance(contents, str)
        path = tmp_path / (name or ("model.prototext" if is_text else "model.pb"))
        path.write_bytes(contents.encode() if is_text else contents)
        return path

    return make

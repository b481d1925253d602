import shlex

import pytest

from eltwise.cli import main, pieces


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def eltwise(capsys):
    """Runs a command line that must succeed, and gives what it printed."""

    def run(line):
        status = main(shlex.split(line))
        printed = capsys.readouterr()
        assert (status, printed.err) == (0, "")
        return printed.out

    return run


@pytest.fixture
def refused(capsys, tmp_path):
    """Runs a command line that must fail and change no file, and gives its message."""

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def run(line):
        before = contents()
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        assert status
        assert (printed.out, contents()) == ("", before)
        assert printed.err.startswith("eltwise")
        assert "unexpected" not in printed.err
        return printed.err

    return run


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 200)

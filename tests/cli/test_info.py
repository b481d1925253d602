"""`eltwise info`, the cache that it shows and clears, and what all commands share."""

from pathlib import Path

import pytest

import eltwise as ew
from eltwise.backends import cache
from eltwise.cli import main
from eltwise.cli.commands import info

STRANGERS = ["notes.txt", "linux.kernel", f"{'a' * 40}.kernel/inside"]


@pytest.fixture
def shared_folder(monkeypatch, tmp_path):
    """A cache of three kernels, in a folder that holds other things too."""
    monkeypatch.setenv("ELTWISE_CACHE_DIR", str(tmp_path))
    for path in map(Path, STRANGERS):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(100_000))
    for key in "abc":
        cache.cached(key, lambda: bytes(100_000))
    return tmp_path


def files():
    return {str(path) for path in Path().rglob("*") if path.is_file()}


def test_info_describes_this_installation(eltwise, shared_folder):
    rows = dict(line.split(None, 1) for line in eltwise("info").splitlines())
    assert rows["threads"] == str(ew.get_num_threads())
    assert rows["devices"] == ", ".join(ew.devices())
    assert rows["cache"] == f"3 kernels (0.3 MB) in {shared_folder}"
    assert "-bit vectors" in rows["processor"]
    assert "torch 2." in rows["hosts"]


def test_clearing_deletes_only_our_own_files(eltwise, shared_folder):
    assert "Deleted 3 kernels (0.3 MB)" in eltwise("info --clear-cache")
    assert files() == set(STRANGERS)


def test_trimming_deletes_only_our_own_files(shared_folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 150_000)
    cache._trim(shared_folder)
    assert cache.usage().kernels == 1
    assert files() > set(STRANGERS)


def test_a_cache_that_does_not_exist_is_empty(eltwise, monkeypatch):
    monkeypatch.setenv("ELTWISE_CACHE_DIR", "absent")
    assert "Deleted 0 kernels" in eltwise("info --clear-cache")


@pytest.mark.parametrize("line", ["nope", "--nope", "info extra", "run x --dtype int8"])
def test_bad_usage_is_one_line(refused, line):
    assert refused(line).count("\n") == 1


@pytest.mark.parametrize("command", ["", "info", "run", "explain", "bench", "inspect"])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"] if command else [])
    assert capsys.readouterr().out.startswith(f"usage: eltwise {command}")


def test_even_a_bug_shows_no_traceback(monkeypatch, capsys):
    monkeypatch.setattr(info, "execute", lambda arguments: 1 / 0)
    assert main(["info"]) == 1
    assert capsys.readouterr().err.startswith("eltwise: unexpected ZeroDivisionError")

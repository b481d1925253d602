"""Whatever state the disk cache is in, results are right, and only time is lost."""

import os
import shutil
import subprocess
import zipfile

import pytest

import eltwise as ew
from eltwise.backends import cache
from tests.faults.scripts import run_script
from tests.helpers import ROOT, python_command, run_python

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs owners, modes and limits")
COUNT_COMPILES = """
    from eltwise.backends.cpu import jit
    compiles, real = [], jit.compile_object
    jit.compile_object = lambda *args: compiles.append(1) or real(*args)
    print(ew.parse("x * x + 1")(3.0), len(compiles))
"""
CODE = bytes(range(256)) * 4


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ELTWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def is_built(key="key"):
    """Whether the code for a key had to be built. Either way, it must be right."""
    builds = []
    assert cache.cached(key, lambda: builds.append(key) or CODE) == CODE
    return bool(builds)


def test_it_serves_a_new_process_and_mends_itself(folder):
    assert [run_python(COUNT_COMPILES) for _ in range(2)] == ["10.0 3", "10.0 0"]
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    assert [run_python(COUNT_COMPILES) for _ in range(2)] == ["10.0 3", "10.0 0"]


def test_every_truncation_and_every_changed_byte_is_noticed(folder):
    assert [is_built(), is_built()] == [True, False]
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for at in (*range(40), *range(40, len(whole), 37), len(whole) - 1):
        flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for damaged in (whole[:at], flipped, whole + whole[at:]):
            entry.write_bytes(damaged)
            assert [is_built(), is_built()] == [True, False]


def test_an_entry_under_anothers_name_is_noticed(folder):
    is_built()
    (entry,) = folder.iterdir()
    cache.cached("other", lambda: b"other code")
    (other,) = set(folder.iterdir()) - {entry}
    other.replace(entry)
    assert is_built()


def test_it_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        is_built()
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_an_entry_that_another_user_could_have_written_is_not_run(folder, monkeypatch):
    is_built()
    (entry,) = folder.iterdir()
    entry.chmod(0o620)
    assert [is_built(), is_built()] == [True, False]
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert is_built()


def test_it_is_bounded_and_drops_only_its_own_oldest_entries(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 50 * len(CODE))
    folder.mkdir()
    (folder / "notes.kernel").write_bytes(CODE * 100)
    for key in range(3000):
        is_built(str(key))
    assert cache.usage().kernels < 1500  # trimming is by chance, about once in 64 writes
    assert [is_built("2999"), is_built("0")] == [False, True]
    assert (folder / "notes.kernel").exists()


def test_it_can_be_deleted_or_obstructed_at_any_time(folder):
    is_built()
    shutil.rmtree(folder)
    assert [is_built(), is_built()] == [True, False]
    (entry,) = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    assert [is_built(), is_built()] == [True, True]
    assert list(folder.iterdir()) == [entry]
    shutil.rmtree(folder)
    folder.touch()
    assert [is_built(), is_built()] == [True, True]


def test_a_read_only_cache_still_serves(folder, monkeypatch):
    def refuse(*_):
        raise PermissionError  # which modes cannot make root meet

    is_built()
    monkeypatch.setattr(os, "open", refuse)
    assert [is_built(), is_built("new"), is_built("new")] == [False, True, True]


def test_a_full_disk_leaves_no_partial_entry(folder):
    limit = """
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    """
    assert run_python(limit + COUNT_COMPILES, PYTHONDONTWRITEBYTECODE="1") == "10.0 3"
    assert not list(folder.iterdir())


def test_a_user_without_a_home_does_without(tmp_path, monkeypatch):
    """As in a container that runs under an arbitrary number."""
    for name in ("ELTWISE_CACHE_DIR", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert is_built()
    assert cache.usage() == (0, 0)
    assert not list(tmp_path.iterdir())


def test_a_tilde_that_no_shell_has_expanded_means_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ELTWISE_CACHE_DIR", "~/kernels")
    assert cache.directory() == tmp_path / "kernels"


def test_eight_processes_compile_one_kernel(folder):
    command = python_command(COUNT_COMPILES)
    children = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(8)]
    assert {child.communicate(timeout=120)[0].split()[0] for child in children} == {b"10.0"}
    assert len(list(folder.iterdir())) == 3


def served_to(location, own_code, after_import="pass"):
    """What the copy of eltwise at this location gets, if it would itself build `own_code`."""
    return run_script(f"""
        import sys
        sys.path.insert(0, {str(location)!r})
        from eltwise.backends import cache
        {after_import}
        print(cache.cached("key", lambda: b"{own_code}").decode())
    """)


def test_code_from_other_sources_is_never_served(folder, tmp_path):
    source = shutil.copytree(ROOT / "src", tmp_path / "src")
    assert [served_to(source, "first"), served_to(source, "again")] == ["first", "first"]
    # Upgraded under a running program, which goes on generating the old code.
    upgrade = "open(cache.__file__, 'a').write('# edited')"
    served_to(source, "old", after_import=upgrade)
    assert served_to(source, "new") == "new"


def test_versions_are_told_apart_where_the_sources_cannot_be_read(folder, tmp_path):
    for version in ("1.0", "2.0"):
        with zipfile.ZipFile(tmp_path / f"{version}.zip", "w") as archive:
            for path in (ROOT / "src").rglob("*.py"):
                text = path.read_text().replace(f'"{ew.__version__}"', f'"{version}"')
                archive.writestr(str(path.relative_to(ROOT / "src")), text)
        assert served_to(archive.filename, version) == version

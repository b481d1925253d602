"""`save` and `load` choose a format, refuse bad arguments, and never leave half a file."""

import os
import stat

import pytest

import eltwise as ew
from eltwise.formats import atomic, limits, load, save
from eltwise.formats.table import FORMATS
from eltwise.layers import Layer
from tests.helpers import run_python

on_posix = pytest.mark.skipif(os.name != "posix", reason="it uses links and permission bits")


@pytest.fixture
def layer():
    return Layer("act", ew.relu)


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("a.ELTWISE", None),
        ("a.b.json", None),
        ("a.zip", "mila"),
        ("a.json", "eltwise"),
        ("a", "Mila"),
    ],
)
def test_the_format_comes_from_the_suffix_unless_it_is_given(tmp_path, layer, name, format):
    save(layer, str(tmp_path / name), format=format)
    assert load(tmp_path / name, format=format).op is ew.relu
    assert os.listdir(tmp_path) == [name]


def test_bad_arguments_are_named(tmp_path, layer):
    path = tmp_path / "a.eltwise"
    with pytest.raises(ew.ArgumentError, match=r"a\.txt: its suffix.*\.eltwise"):
        save(layer, tmp_path / "a.txt")
    with pytest.raises(ew.ArgumentError, match="'keras' is not a format"):
        save(layer, path, format="keras")
    with pytest.raises(ew.ArgumentTypeError, match=r"Layer\(name, op\)"):
        save(ew.relu, path)
    with pytest.raises(ew.ArgumentTypeError, match=r"`shape` is not an option.*shapes"):
        save(layer, tmp_path / "a.json", shape=(1,))
    with pytest.raises(FileNotFoundError, match=r"a\.eltwise"):
        load(path)
    with pytest.raises(FileNotFoundError, match=r"gone.a\.eltwise'$"):
        save(layer, tmp_path / "gone" / "a.eltwise")
    assert os.listdir(tmp_path) == []


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, layer, monkeypatch):
    path = tmp_path / "a.json"
    path.write_text("old")
    with pytest.raises(ew.FormatError):
        save(Layer("act", ew.gelu), path)

    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(atomic.os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        save(layer, path)
    assert (os.listdir(tmp_path), path.read_text()) == (["a.json"], "old")


@on_posix
def test_a_replaced_file_keeps_its_link_and_its_permissions(tmp_path, layer):
    target, link = tmp_path / "private.json", tmp_path / "link.json"
    target.touch(0o600)
    link.symlink_to(target)
    save(layer, link)
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert load(target).op is ew.relu


def test_too_much_text_is_refused_unread(tmp_path):
    path = tmp_path / "a.json"
    path.touch()
    os.truncate(path, limits.TEXT_BYTES.most + 1)
    with pytest.raises(ew.FormatError, match="33,554,432 bytes of text"):
        load(path)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_names_the_missing_packages_and_they_are_enough(name):
    printed = run_python(f"""
        import sys
        from pathlib import Path
        from eltwise.formats.table import module_for
        modules = dict(msgspec="msgspec", safetensors="safetensors", protobuf="google", onnx="onnx")
        sys.modules.update(dict.fromkeys(modules.values()))
        try:
            module_for(Path(), {name!r})
        except ImportError as error:
            packages = str(error).partition("pip install ")[2].split()
        for package in packages + ["protobuf"] * ("onnx" in packages):  # which pip brings along
            del sys.modules[modules[package]]
        print(module_for(Path(), {name!r}).__name__)
    """)
    assert printed == FORMATS[name].module

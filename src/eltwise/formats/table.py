"""The formats, and what the module of each offers. None is imported until it is used.

A module has two functions, which raise `FormatError` without naming the file. They name a layer
by working on it inside `reading.within(f"layer {name!r}")`.

    def read(path: Path, **options) -> Model
    def write(component: Layer | Network, path: Path, **options) -> bytes

`write` gets the path only for its suffix. `flatten.flattened(component)` gives it a `Model`.
Options are keyword-only parameters, which callers of `save` and `load` may pass. Where
networks nest, `read` returns a `Nested` in place of a `Model`.
"""

from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from eltwise.errors import ArgumentError
from eltwise.formats.reading import optional


class Format(NamedTuple):
    module: str
    suffixes: tuple[str, ...]
    packages: str


FORMATS = {
    "eltwise": Format("eltwise.formats.archive", (".eltwise",), "msgspec safetensors"),
    "dlprimitives": Format("eltwise.formats.dlprimitives", (".json", ".js"), "msgspec"),
    "lbann": Format("eltwise.formats.lbann", (".prototext", ".pb", ".protobin"), "protobuf"),
    "mila": Format("eltwise.formats.mila", (".mila",), "msgspec"),
    "onnx": Format("eltwise.formats.onnx", (".onnx",), "onnx"),
}


def module_for(path: Path, format: str | None) -> ModuleType:
    names = ", ".join(map(repr, FORMATS))
    by_suffix = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}
    if format is None and path.suffix.lower() not in by_suffix:
        raise ArgumentError(
            f"{path}: its suffix does not tell its format. Use one of {', '.join(by_suffix)}, or "
            f"give the format: {names}."
        )
    entry = FORMATS.get(by_suffix[path.suffix.lower()] if format is None else str(format).lower())
    if entry is None:
        raise ArgumentError(f"{format!r} is not a format. Choose among {names}.")
    return optional(entry.module, entry.packages)

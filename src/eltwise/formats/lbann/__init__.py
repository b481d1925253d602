"""LBANN's operators, layers and models, as prototext or binary protobuf."""

from pathlib import Path
from typing import Any

from google.protobuf import text_format

from eltwise.formats import limits
from eltwise.formats.lbann import messages, schema
from eltwise.formats.lbann.operators import OPERATORS
from eltwise.formats.lbann.reader import model_from
from eltwise.formats.lbann.writer import message_for
from eltwise.formats.model import Model
from eltwise.formats.reading import read_bytes, read_text
from eltwise.layers.component import Component

__all__ = ["OPERATORS", "read", "write"]

_BINARY_SUFFIXES = (".pb", ".protobin", ".bin")


def read(path: Path) -> Model:
    if path.suffix.lower() in _BINARY_SUFFIXES:
        return model_from(messages.from_bytes(read_bytes(path, limits.TEXT_BYTES)), path.stem)
    return model_from(messages.from_text(read_text(path)), path.stem)


def write(
    component: Component, path: Path, *, message: str | None = None, dtype: Any = None
) -> bytes:
    """`message` is "operator", "layer" or "model"; by default, "layer" where one is enough."""
    result = message_for(component, message, dtype)
    if path.suffix.lower() in _BINARY_SUFFIXES:
        return bytes(result.SerializeToString(deterministic=True))
    return text_format.MessageToString(result, descriptor_pool=schema.pool(False)).encode()

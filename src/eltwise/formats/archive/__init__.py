"""Our own format: a ZIP of `model.json` and `parameters.safetensors`. See docs/archive.md."""

from eltwise.formats.archive.reader import read
from eltwise.formats.archive.writer import write

__all__ = ["read", "write"]

"""Mila's archives: one component, or a network of them."""

from eltwise.formats.mila.reader import read
from eltwise.formats.mila.writer import write

__all__ = ["read", "write"]

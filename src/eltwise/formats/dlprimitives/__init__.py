"""dlprimitives' JSON: one operator, or a network of them."""

from eltwise.formats.dlprimitives.reader import read
from eltwise.formats.dlprimitives.writer import write

__all__ = ["read", "write"]

"""Saving and loading layers and networks, in our own format and in those of other systems."""

from eltwise.formats.files import load, load_regions, save, survey

__all__ = ["load", "load_regions", "save", "survey"]

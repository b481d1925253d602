"""Saving and loading layers and networks, in our own format and in those of other systems."""

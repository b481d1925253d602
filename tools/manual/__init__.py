"""Writes the parts of the manual that follow from the catalogue and the measurements."""

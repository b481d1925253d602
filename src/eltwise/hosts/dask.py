"""Dask. Importing this registers it."""

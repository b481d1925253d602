"""xarray. Importing this registers it."""

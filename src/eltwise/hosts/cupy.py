"""CuPy. Importing this registers it."""

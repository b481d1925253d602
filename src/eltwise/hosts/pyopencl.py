"""PyOpenCL. Importing this registers it."""

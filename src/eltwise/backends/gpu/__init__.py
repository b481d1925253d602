"""Kernels for CUDA and OpenCL, from one C-like source that differs only in a short prelude."""

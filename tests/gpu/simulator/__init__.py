"""A CUDA driver without a GPU, so that the real bindings, NVRTC and launch code can be run.

It shows that the PTX computes the right values, stays inside its arrays and is aligned, and that
arguments, contexts and streams reach the driver as they should. It says nothing about speed, races,
or what a real driver, CuPy or a CUDA build of PyTorch would do.
"""

"""Vector kernels for the CPU found at run time, compiled through LLVM."""

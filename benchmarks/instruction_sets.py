"""Holds every library to an instruction set. Each reads its variable once, as it is loaded."""

ENVIRONMENTS: dict[str, dict[str, str]] = {
    "native": {},
    "avx2": {
        "ELTWISE_CPU": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",  # eager PyTorch, and Inductor's vector types
        "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",  # or the C++ compiler would use AVX-512 anyway
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL",  # memcpy, for the floor
    },
}

"""The instruction sets that kernels are built for."""

import os
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from eltwise.errors import EltwiseError
from eltwise.graph.dtypes import DType

_ROUNDING = ("floor", "ceil", "trunc", "rint")
_X86_PROVIDES = {
    "sse4.1": _ROUNDING,
    "fma": ("fma",),
    "f16c": ("float16",),
    "avx512bw": ("exponent", "mantissa"),
    "avx512bf16": ("from_bfloat16", "flush_to_bfloat16", "is_subnormal"),
}
# What ELTWISE_CPU may name: LLVM's processor, and the features that it stands for.
_X86_LEVELS = {
    "avx512": ("x86-64-v4", "avx512f avx512bw avx512dq avx512vl avx2 fma f16c bmi2 sse4.1"),
    "avx2": ("x86-64-v3", "avx2 fma f16c bmi2 sse4.1"),
    "sse4": ("x86-64-v2", "sse4.1 sse4.2"),
    "sse2": ("x86-64", ""),
}


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # as LLVM spells them: "+avx2,-avx512f"
    vector_bytes: int
    native: frozenset[str]  # operations that would otherwise be expanded

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.size

    def __str__(self) -> str:
        return f"{self.cpu}, {self.vector_bytes * 8}-bit vectors"


def describe(triple: str, cpu: str, features: dict[str, bool]) -> Target:
    flags = ",".join(("+" if on else "-") + name for name, on in sorted(features.items()))
    if triple.startswith(("aarch64", "arm64")):
        return Target(triple, cpu, flags, 16, frozenset(("fma", "float16", *_ROUNDING)))
    if not triple.startswith("x86_64"):
        raise EltwiseError(f"eltwise runs on x86-64 and AArch64 processors, not on {triple}.")
    native = frozenset(
        op for name, ops in _X86_PROVIDES.items() if features.get(name) for op in ops
    )
    vector_bytes = 64 if features.get("avx512bw") else 32 if features.get("avx2") else 16
    return Target(triple, cpu, flags, vector_bytes, native)


@cache
def host() -> Target:
    """This processor, or the lesser x86 level that ELTWISE_CPU holds it to."""
    triple, available = llvm.get_process_triple(), llvm.get_host_cpu_features()
    level = os.environ.get("ELTWISE_CPU", "").strip().lower()
    if level in ("", "native"):
        return describe(triple, llvm.get_host_cpu_name(), dict(available))
    usable = x86_levels()
    if level not in usable:
        raise EltwiseError(f"ELTWISE_CPU is {level!r}; here it can be {['native', *usable]}.")
    cpu, features = _X86_LEVELS[level]
    return describe(triple, cpu, dict.fromkeys(features.split(), True))


def x86_levels() -> list[str]:
    """The values of ELTWISE_CPU that this processor can run."""
    available = llvm.get_host_cpu_features()
    return [
        level
        for level, (_, features) in _X86_LEVELS.items()
        if all(available.get(name) for name in ("sse2", *features.split()))
    ]

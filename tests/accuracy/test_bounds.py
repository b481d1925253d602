"""Every case, in every type and on every instruction set, is within its bound."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from eltwise.backends.cpu.target import x86_levels
from tools.accuracy.cases import CASES
from tools.accuracy.inputs import TYPES
from tools.accuracy.sweep import measure

# Between them these use every expansion, and every stand-in for a missing instruction.
EXPANDED = (
    "exp exp2 expm1 log log2 log10 log1p hypot sin cos tan asin acos atan2 sinh cosh tanh asinh "
    "acosh atanh erf erfc erfinv sigmoid gelu softplus(x) mish tanhshrink xielu(x) fma remainder"
)
OPS_BY_LEVEL = {
    "avx2": ["exp", "log", "sin", "gelu(x)", "remainder", "pow(x, exponent)"],
    "sse4": [*EXPANDED.split(), "pow(x, exponent)", "pow(x, exponent=-3)"],
    "sse2": ["floor", "ceil", "trunc", "round", "floor_divide", "fmod", "sin", "silu"],
}


@pytest.mark.parametrize("label", CASES)
@pytest.mark.parametrize("dtype", TYPES)
def test_value_and_slopes_are_within_their_bounds(label, dtype):
    worsts = measure(CASES[label], TYPES[dtype], 30_000 if dtype == "float32" else 4000)
    assert [worst for worst in worsts if not worst.is_within] == []


@pytest.mark.parametrize("level", OPS_BY_LEVEL)
def test_lesser_instruction_sets_are_within_the_bounds(level):
    if level not in x86_levels():
        pytest.skip(f"this processor cannot run {level}")
    types = ["float32", "float64"] if level == "sse4" else ["float16", "float32", "float64"]
    command = ["-m", "tools.accuracy", *OPS_BY_LEVEL[level], "--count", "4000", "--types", *types]
    done = subprocess.run(
        [sys.executable, *command],
        env=os.environ | {"ELTWISE_CPU": level},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr

"""Every instruction set: the lesser x86 ones are run, and AArch64 is compiled for."""

import os
import platform
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import eltwise as ew
from eltwise.arrays import cpython
from eltwise.arrays.entry import entry_source
from eltwise.backends.cpu import jit, launch, runtime, target
from eltwise.backends.cpu.kernel import kernel_source
from eltwise.op import CATALOGUE
from tests.helpers import ROOT, run_python

AARCH64 = target.describe("aarch64-unknown-linux-gnu", "generic", {"neon": True})


@pytest.mark.parametrize(("level", "bits"), [("avx2", 256), ("sse4", 128), ("sse2", 128)])
def test_the_suite_passes_on_a_lesser_x86(level, bits):
    if level not in target.x86_levels():
        assert not (os.environ.get("CI") and platform.machine() == "x86_64"), f"CI must run {level}"
        pytest.skip(f"this processor cannot run {level}")
    assert f"{bits}-bit vectors" in run_python("print(ew.relu.explain())", ELTWISE_CPU=level)
    files = ["calling", "layouts", "reference_operators"]
    command = ["pytest", "-qx", "-k", "not beyond_32", *(f"tests/core/test_{x}.py" for x in files)]
    environment = os.environ | {"ELTWISE_CPU": level}
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


def unresolved(source):
    """The symbols that the AArch64 code for some IR branches to or loads, and does not define."""
    assembly = jit.compile_assembly(source, AARCH64)
    used = re.findall(r"^\t(?:bl?\t|adrp\t\w+, (?::got:)?)(\S+)$", assembly, re.MULTILINE)
    return set(used) - set(re.findall(r"^(\S+):", assembly, re.MULTILINE))


def test_the_search_for_unresolved_symbols_finds_one():
    source = "define float @f(float %x) {\n %y = frem float %x, 3.0\n ret float %y\n}"
    assert unresolved(source) == {"fmodf"}


def test_the_runtime_for_aarch64_needs_only_python_and_numpy():
    assert {name[:2] for name in unresolved(runtime.runtime_source(AARCH64))} == {"Py"}
    assert unresolved(entry_source()) <= {*cpython.symbols(), "run", "object.readers"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_kernels_for_aarch64_need_no_library(monkeypatch, dtype):
    class Checked(Exception):
        pass

    def check(spec):
        assert unresolved(kernel_source(spec, AARCH64)) == set()
        raise Checked

    monkeypatch.setattr(launch, "_load", check)
    monkeypatch.setattr(launch, "host", lambda: AARCH64)
    x = np.ones((6, 10), dtype)
    names = sorted(CATALOGUE) if x.itemsize > 2 else ["gelu", "nextafter", "isnan"]
    for name in names:
        op = ew.fuse(CATALOGUE[name])
        with pytest.raises(Checked):
            op(*[x] * (len(op.formula.required) + (name == "clamp")))
    swapped = np.ones((6, 10), ">f4")
    for a, b in [
        (x, x[0]),
        (x, x[:, :1]),
        (x[:, ::-1], x.T.copy().T),
        (x[:, ::2], 2.0),
        (x, swapped),
    ]:
        with pytest.raises(Checked):
            ew.fuse(ew.snake).backward(a, b, grad=np.ones(a.shape, np.int64))

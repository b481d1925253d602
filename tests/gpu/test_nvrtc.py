"""The catalogue's CUDA source compiles, with 16-byte accesses and without spills. No GPU needed."""

import os
import re

import ml_dtypes
import numpy as np
import pytest

import eltwise as ew
from benchmarks.usage import USAGE
from eltwise.backends.gpu import nvrtc
from eltwise.op import CATALOGUE
from tests.gpu.offline import launches
from tests.helpers import snake

TYPES = [np.float32, ml_dtypes.bfloat16, np.float16, np.float64]
WIDE = r"\.global(\.nc)?\.(v4\.[fubs]32|v2\.[fubs]64)"


def huge(*shape, dtype=np.float32):
    return np.empty(shape, dtype)  # never touched, so it takes no memory


def checked_ptx(launch, architecture="sm_90"):
    compiled = nvrtc.compile_source(launch.work().source, architecture, ["--ptxas-options=-v"])
    assert compiled.cubin
    assert set(re.findall(r"(\d+) bytes spill", compiled.log)) == {"0"}, compiled.log
    ptx = compiled.ptx.decode()
    assert not re.search(r"\b(atom|red)\.", ptx)
    return ptx


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_built_in_compiles_with_wide_loads(name):
    """In one type, and in all four with ELTWISE_TEST_CATALOGUE."""
    turn = TYPES[list(CATALOGUE).index(name) % 4]
    for dtype in TYPES if os.environ.get("ELTWISE_TEST_CATALOGUE") else [turn]:
        arrays = [huge(1024, 1024, dtype=dtype) for _ in USAGE[name].domains]
        forward, backward = launches(CATALOGUE[name], *arrays, **USAGE[name].settings)
        for launch in forward + backward:
            kind = "ld" if launch.nest.reads else "st"
            assert re.search(kind + WIDE, checked_ptx(launch))


@pytest.mark.parametrize("shape", [(4096,), (64, 1), (8, 64, 1), ()], ids=str)
@pytest.mark.parametrize("dtype", TYPES[:2])
def test_a_sum_takes_one_pass_and_at_most_a_small_second_one(shape, dtype):
    _, (first, *rest) = launches(snake, huge(8, 64, 4096, dtype=dtype), huge(*shape, dtype=dtype))
    assert re.search("st" + WIDE, checked_ptx(first))
    assert all(map(checked_ptx, rest))
    assert sum(item.nest.bytes_moved() for item in rest) < first.nest.bytes_moved() / 50


@pytest.mark.parametrize("capability", [75, 80, 120])
def test_other_gpus(capability):
    x = huge(1 << 20, dtype=ml_dtypes.bfloat16)
    (launch,), _ = launches(ew.gelu, x, capability=capability)
    assert ".f64" not in checked_ptx(launch, nvrtc.architecture(capability))


def test_offsets_take_64_bits_only_when_they_must():
    for rows, bits in ((1 << 14, 32), (1 << 16, 64)):
        forward, backward = launches(ew.multiply, huge(rows, 1), huge(1 << 15))
        assert forward[0].spec.index_bits == backward[0].spec.index_bits == bits
        assert checked_ptx(forward[0])


def test_sizes_do_not_make_new_kernels():
    shapes = [(rows, 8 * columns) for rows in (100, 3001) for columns in (16, 500, 1001)]
    plans = [launches(snake, huge(*shape), huge(shape[1])) for shape in shapes]
    assert len({(forward[0].spec, backward[0].spec) for forward, backward in plans}) == 1


def test_a_gpu_newer_or_older_than_nvrtc():
    assert nvrtc.architecture(999).startswith("compute_")
    with pytest.raises(ew.EltwiseError, match="the GPU is sm_30"):
        nvrtc.architecture(30)


@pytest.mark.parametrize("row", [3, 7, 49])
def test_threads_are_not_wasted_on_short_rows(row):
    _, (launch,) = launches(snake, huge(1 << 18, row), huge(1 << 18, 1))
    assert row <= launch.partition.span < 2 * row


@pytest.mark.parametrize("shape", [(512, 3072), (4096, 768)], ids=str)
def test_a_bias_gradient_of_middling_size_fills_the_gpu(shape):
    x, bias = (huge(*own, dtype=np.float16) for own in (shape, shape[1:]))
    _, (launch, _) = launches(snake, x, bias)
    assert launch.work().groups >= launch.device.units

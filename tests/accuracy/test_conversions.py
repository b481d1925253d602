"""The 16-bit types are read exactly, and written with one rounding to nearest, ties to even."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import eltwise as ew
from eltwise.backends.cpu.target import x86_levels
from tools.accuracy.inputs import TYPES, bit_patterns, widened

NARROW = ("float16", "bfloat16")
WIDE = (np.float32, np.float64)


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("wide", WIDE)
def test_every_value_is_read_exactly(name, wide):
    x = bit_patterns(TYPES[name], 1 << 16)
    got, expected = ew.positive(x, dtype=wide), widened(x)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), [False, True])


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("wide", WIDE)
def test_every_tie_and_its_neighbours_round_once(name, wide):
    """A float64 just off a tie is on it as a float32, so rounding twice would show."""
    values = widened(bit_patterns(TYPES[name], 1 << 16))
    finite = values[: np.argmax(np.isinf(values))]
    below = np.arange(len(finite))
    ties = ((finite + np.append(finite[1:], 2 * finite[-1] - finite[-2])) / 2).astype(wide)
    for x, expected in [
        (finite.astype(wide), below),
        (np.nextafter(ties, wide(0)), below),
        (ties, below + below % 2),
        (np.nextafter(ties, wide(np.inf)), below + 1),
        (np.array([np.finfo(wide).max, np.inf], wide), len(finite)),
        (np.array([np.finfo(wide).smallest_subnormal], wide), 0),
    ]:
        np.testing.assert_array_equal(ew.positive(x, dtype=TYPES[name]).view(np.uint16), expected)
        negated = ew.positive(-x, dtype=TYPES[name]).view(np.uint16)
        np.testing.assert_array_equal(negated, expected + 0x8000)


@pytest.mark.parametrize("name", NARROW)
def test_no_nan_rounds_to_a_number(name):
    nans = np.array([0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    assert np.isnan(widened(ew.positive(nans, dtype=TYPES[name]))).all()


@pytest.mark.skipif("sse2" not in x86_levels(), reason="needs an x86 processor")
def test_the_same_without_conversion_instructions():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not instructions"],
        env=os.environ | {"ELTWISE_CPU": "sse2"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout

"""The built-ins' error bounds, against mpmath and float64."""

import os
from dataclasses import replace

import pytest

pytest.importorskip("ml_dtypes")
pytest.importorskip("scipy")

from tools.accuracy.cases import CASES
from tools.accuracy.inputs import TYPES
from tools.accuracy.sweep import measure

# Between them these use every operation that a lowered graph can hold, in every type.
SAMPLE = {
    "float32": "gelu log sin pow remainder erfinv",
    "float64": "tanh tan atan2 round",
    "float16": "silu elu",
    "bfloat16": "sigmoid floor_divide",
}
FIRST_CASES = {case.name: label for label, case in reversed(CASES.items())}
# Everything takes a minute or two on a GPU, and a quarter of an hour on PoCL.
SWEPT = (
    [(label, dtype) for label in CASES for dtype in TYPES]
    if os.environ.get("ELTWISE_TEST_CATALOGUE")
    else [(FIRST_CASES[name], dtype) for dtype, names in SAMPLE.items() for name in names.split()]
)


@pytest.mark.parametrize(("label", "dtype"), SWEPT)
def test_values_and_slopes_are_within_their_bounds(backend, label, dtype):
    case = replace(CASES[label], stand_in=backend.wrap(CASES[label].op))
    assert [worst for worst in measure(case, TYPES[dtype], 6000) if not worst.is_within] == []

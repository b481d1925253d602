"""What the tests of several formats share."""

import json
import zipfile

import ml_dtypes
import numpy as np

from eltwise.formats import load, save
from tests.helpers import assert_same_bits

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
# Kinks, ties, and values beside 0.1 that each type rounds in its own way.
POINTS = np.array([-np.inf, -7, -2.5, -1, -0.1, -0.0, 0, 0.1, 0.1001, 0.5, 1, 3, 6, np.inf, np.nan])


def as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def reloaded(component, path, **options):
    save(component, path, **options)
    return load(path)


def assert_computes_the_same(one, other, *inputs):
    """The same bits for the results, and for the gradients of inputs and parameters alike."""
    found = []
    for component in (one, other):
        arrays = (*inputs, *component.parameters.values())
        results = component.fused(*arrays)
        grads = tuple(None if y.dtype == bool else np.ones_like(y) for y in as_tuple(results))
        grad = grads if isinstance(results, tuple) else grads[0]
        has_slope = any(item is not None for item in grads)
        slopes = component.fused.backward(*arrays, grad=grad) if has_slope else ()
        found.append([*as_tuple(results), *(item for item in slopes if item is not None)])
    for actual, expected in zip(*found, strict=True):
        assert_same_bits(actual, expected)


def entries_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, value in entries.items():
            archive.writestr(name, value if isinstance(value, bytes | str) else json.dumps(value))
    return path

"""What a new installation must do with its dependencies alone. It prints their versions.

Besides the main job, it tries what rests on the interpreter's or NumPy's internals.
"""

import pickle
import platform
import shutil
from importlib import metadata, resources

import numpy as np
from numpy.testing import assert_allclose

import eltwise as ew

GAIN = 2.0


@ew.fuse
def snake(x, alpha):
    return x + np.sin(alpha * x) ** 2 / alpha


def check_values_and_gradients(dtype, tolerance):
    rng = np.random.default_rng(0)
    x, alpha = rng.random((8, 64, 500)).astype(dtype), 1 + rng.random((64, 1)).astype(dtype)
    a = alpha.astype(float)
    wave, slope = np.sin(a * x) ** 2 / a, np.sin(2 * a * x)
    assert_allclose(snake(x, alpha), x + wave, tolerance, tolerance)
    assert_allclose(snake(x.T, alpha), (x + wave).T, tolerance, tolerance)
    dx, dalpha = snake.backward(x, alpha, grad=np.ones_like(x))
    assert_allclose(dx, 1 + slope, tolerance)
    total = ((x * slope - wave) / a).sum((0, 2))
    assert_allclose(dalpha[:, 0], total, tolerance, 100 * tolerance)


def check_formulas():
    global GAIN
    x, offset = np.arange(3.0), 1.0
    op = ew.fuse(lambda x: GAIN * x + offset)
    assert op(x).tolist() == [1, 3, 5]
    GAIN = 3.0
    assert op(x).tolist() == [1, 4, 7]
    offset = 0.0
    assert op(x).tolist() == pickle.loads(pickle.dumps(op))(x).tolist() == [0, 3, 6]
    assert ew.parse("relu(a - 1) * b")(x, 2).tolist() == [0, 0, 2]
    assert ew.Layer("act", ew.relu)(x - 1).tolist() == [0, 0, 1]
    assert_allclose(ew.gelu(np.float32(-10)), -7.619853e-23, 1e-4)


def check_memory_is_reused_only_when_free():
    x = np.ones(1 << 20)
    held = ew.multiply(x, 2)[:3]
    assert len({ew.multiply(x, 5).ctypes.data for _ in range(3)}) == 1
    assert held.tolist() == [2, 2, 2]


if __name__ == "__main__":
    assert not any(map(shutil.which, ("cc", "gcc", "clang", "cl", "ld")))
    assert resources.files(ew).joinpath("py.typed").is_file()
    ew.set_num_threads(2)
    for dtype, tolerance in (("float16", 2e-3), ("float32", 1e-5), ("float64", 1e-12)):
        check_values_and_gradients(dtype, tolerance)
    check_formulas()
    check_memory_is_reused_only_when_free()
    names = ("numpy", "llvmlite", "platformdirs", "cloudpickle")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in names)
    print(f"right on Python {platform.python_version()} with {versions}")
